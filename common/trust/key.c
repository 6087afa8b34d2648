#include "trust/key.h"

#include <openssl/rand.h>

#include "base/text.h"
#include "trust/crypto.h"

mu_status mu_key_generate(char **out) {
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (!key)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot make a key");
    return mu_private_key_to_pem(key, out);
}

mu_status mu_key_public(const char *private_key, char **out) {
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = NULL;
    MU_TRY(mu_private_key_from_pem(private_key, &key));
    return mu_public_key_to_pem(key, out);
}

mu_status mu_random_bytes(void *out, size_t size) {
    if (RAND_bytes_ex(NULL, out, size, 0) != 1)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot get random bytes");
    return MU_OK;
}

mu_status mu_random_number(uint64_t *out) {
    return mu_random_bytes(out, sizeof *out);
}

mu_status mu_id_generate(char prefix, char out[static MU_ID_SIZE]) {
    uint8_t bytes[6];
    MU_TRY(mu_random_bytes(bytes, sizeof bytes));
    out[0] = prefix;
    out[1] = '-';
    mu_text_hex(bytes, sizeof bytes, out + 2);
    return MU_OK;
}
