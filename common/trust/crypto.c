#include "trust/crypto.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/text.h"

/* gRPC's threads outlive grpc_shutdown, and one that frees a failed connection after OpenSSL has
 * cleaned up at exit crashes. Only OpenSSL's first call can turn that clean-up off. */
__attribute__((constructor)) static void keep_openssl_until_the_end(void) {
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

MU_DEFINE_DROP(BIO, BIO_free);

mu_status mu_crypto_reason(const char *what) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    mu_status status = mu_status_format("%s: %s", what, reason ? reason : "no reason given");
    ERR_clear_error();
    return status;
}

/* Given as the passphrase, this stops OpenSSL from asking the terminal for one. */
#define NO_PASSPHRASE ((void *)"")

mu_status mu_chain_from_pem(const char *pem, mu_chain **out) {
    MU_SCOPED(BIO_drop) BIO *input = BIO_new_mem_buf(pem, -1);
    MU_SCOPED(mu_chain_drop) mu_chain *chain = sk_X509_new_null();
    MU_TRY(mu_allocated(input ? chain : NULL));
    for (X509 *next; (next = PEM_read_bio_X509(input, NULL, NULL, NO_PASSPHRASE));) {
        if (sk_X509_push(chain, next) <= 0) {
            X509_free(next);
            return mu_allocated(NULL);
        }
    }
    if (sk_X509_num(chain) == 0)
        return MU_CRYPTO_ERROR(MU_INVALID_ARGUMENT, "not a certificate in PEM");
    ERR_clear_error();
    *out = MU_TAKE(chain);
    return MU_OK;
}

mu_status mu_private_key_from_pem(const char *pem, EVP_PKEY **out) {
    MU_SCOPED(BIO_drop) BIO *input = BIO_new_mem_buf(pem, -1);
    if (!input || !(*out = PEM_read_bio_PrivateKey(input, NULL, NULL, NO_PASSPHRASE)))
        return MU_CRYPTO_ERROR(MU_INVALID_ARGUMENT, "not an unencrypted private key in PEM");
    return MU_OK;
}

mu_status mu_public_key_from_pem(const char *pem, EVP_PKEY **out) {
    MU_SCOPED(BIO_drop) BIO *input = BIO_new_mem_buf(pem, -1);
    if (!input || !(*out = PEM_read_bio_PUBKEY(input, NULL, NULL, NO_PASSPHRASE)))
        return MU_CRYPTO_ERROR(MU_INVALID_ARGUMENT, "not a public key in PEM");
    return MU_OK;
}

static mu_status take_text(BIO *output, bool written, char **out) {
    if (!written)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot write PEM");
    char *data = NULL;
    long size = BIO_get_mem_data(output, &data);
    return mu_text_format(out, "%.*s", (int)size, data);
}

mu_status mu_certificate_to_pem(const X509 *certificate, char **out) {
    MU_SCOPED(BIO_drop) BIO *output = BIO_new(BIO_s_mem());
    return take_text(output, output && PEM_write_bio_X509(output, certificate), out);
}

mu_status mu_private_key_to_pem(const EVP_PKEY *key, char **out) {
    MU_SCOPED(BIO_drop) BIO *output = BIO_new(BIO_s_mem());
    bool written = output && PEM_write_bio_PrivateKey(output, key, NULL, NULL, 0, NULL, NULL);
    return take_text(output, written, out);
}

mu_status mu_public_key_to_pem(const EVP_PKEY *key, char **out) {
    MU_SCOPED(BIO_drop) BIO *output = BIO_new(BIO_s_mem());
    return take_text(output, output && PEM_write_bio_PUBKEY(output, key), out);
}
