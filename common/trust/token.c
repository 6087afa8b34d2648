#include "trust/token.h"

#include <openssl/err.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "trust/base64.h"
#include "trust/credentials.h"
#include "trust/crypto.h"

#define KEY_FILE "token-key.pem"
#define ALGORITHM "ED25519"

enum {
    CLUSTER_ID_BYTES = 6,
    MAX_AUTHORITIES = 8
};

struct mu_token_signer {
    EVP_PKEY *key;
    mu_token_key public_key;
};

typedef struct cluster_id {
    char text[2 * CLUSTER_ID_BYTES + 1];
} cluster_id;

static cluster_id cluster_of(const mu_token_key *key) {
    cluster_id id;
    mu_text_hex(key->bytes, CLUSTER_ID_BYTES, id.text);
    return id;
}

static mu_status create_key(const char *folder) {
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, ALGORITHM);
    if (!key)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot make the key for tokens");
    MU_SCOPED(mu_free_drop) char *pem = NULL;
    MU_TRY(mu_private_key_to_pem(key, &pem));
    return mu_file_replace(folder, KEY_FILE, pem);
}

mu_status mu_token_signer_open(const char *folder, mu_token_signer **out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/" KEY_FILE, folder));
    if (!mu_path_exists(path.text))
        MU_TRY(create_key(folder));

    MU_SCOPED(mu_token_signer_drop) mu_token_signer *signer = NULL;
    MU_SCOPED(mu_free_drop) char *pem = NULL;
    MU_TRY(MU_NEW(signer));
    MU_TRY(mu_pem_read(folder, KEY_FILE, &pem));
    MU_TRY(mu_within(mu_private_key_from_pem(pem, &signer->key), "%s", path.text));
    size_t size = sizeof signer->public_key.bytes;
    if (!EVP_PKEY_is_a(signer->key, ALGORITHM) ||
        !EVP_PKEY_get_raw_public_key(signer->key, signer->public_key.bytes, &size))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not an Ed25519 key", path.text);
    *out = MU_TAKE(signer);
    return MU_OK;
}

void mu_token_signer_close(mu_token_signer *signer) {
    EVP_PKEY_free(signer->key);
    free(signer);
}

const mu_token_key *mu_token_signer_key(const mu_token_signer *signer) {
    return &signer->public_key;
}

mu_status mu_token_signer_sign(const mu_token_signer *signer, const uint8_t *bytes, size_t size,
                               uint8_t *signature) {
    size_t signature_size = MU_SIGNATURE_BYTES;
    MU_SCOPED(EVP_MD_CTX_drop) EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || EVP_DigestSignInit(context, NULL, NULL, NULL, signer->key) != 1 ||
        EVP_DigestSign(context, signature, &signature_size, bytes, size) != 1)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot sign with the key for tokens");
    return MU_OK;
}

bool mu_token_key_verifies(const mu_token_key *key, const uint8_t *bytes, size_t size,
                           const uint8_t *signature) {
    MU_SCOPED(EVP_PKEY_drop)
    EVP_PKEY *public_key =
        EVP_PKEY_new_raw_public_key_ex(NULL, ALGORITHM, NULL, key->bytes, sizeof key->bytes);
    MU_SCOPED(EVP_MD_CTX_drop) EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool valid = public_key && context &&
                 EVP_DigestVerifyInit(context, NULL, NULL, NULL, public_key) == 1 &&
                 EVP_DigestVerify(context, signature, MU_SIGNATURE_BYTES, bytes, size) == 1;
    ERR_clear_error();
    return valid;
}

static void replace_all(char *text, char old, char new) {
    while ((text = strchr(text, old)))
        *text = new;
}

static mu_status encode(const mu_pb_token *token, char **out) {
    uint8_t packed[(MU_MAX_TOKEN_BYTES - sizeof MU_TOKEN_PREFIX) / 4 * 3];
    if (protobuf_c_message_get_packed_size(&token->base) > sizeof packed)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "a token takes at most %d bytes, and cannot hold this many addresses and "
                        "CA certificates",
                        MU_MAX_TOKEN_BYTES);
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_base64_encode(packed, protobuf_c_message_pack(&token->base, packed), &text));
    replace_all(text, '+', '-');
    replace_all(text, '/', '_');
    return mu_text_format(out, MU_TOKEN_PREFIX "%.*s", (int)strcspn(text, "="), text);
}

static mu_pb_token *unpack(const char *digits) {
    size_t count = strlen(digits);
    if (count > MU_MAX_TOKEN_BYTES)
        return NULL;
    char padded[MU_MAX_TOKEN_BYTES + 4] = "";
    mu_text_append(padded, sizeof padded, "%s%.*s", digits, (int)(-count % 4), "===");
    replace_all(padded, '-', '+');
    replace_all(padded, '_', '/');
    uint8_t packed[MU_MAX_TOKEN_BYTES];
    size_t size = count * 3 / 4;
    if (EVP_DecodeBlock(packed, (const uint8_t *)padded, (int)strlen(padded)) < (int)size)
        return NULL;
    return (mu_pb_token *)protobuf_c_message_unpack(&mu_pb_token_descriptor, NULL, size, packed);
}

static mu_status damaged(void) {
    ERR_clear_error();
    return MU_ERROR(MU_UNAUTHENTICATED, "the token is damaged or cut short; copy it again, whole");
}

static mu_status decode(const char *text, mu_pb_token **token, mu_pb_token_claims **claims) {
    if (!mu_text_starts_with(text, MU_TOKEN_PREFIX))
        return MU_ERROR(MU_UNAUTHENTICATED, "that is not a token: one starts with '" MU_TOKEN_PREFIX
                                            "', and 'muster token create' makes it");
    *token = unpack(text + strlen(MU_TOKEN_PREFIX));
    if (!*token || (*token)->signature.len != MU_SIGNATURE_BYTES || (*token)->claims.len == 0)
        return damaged();
    *claims = (mu_pb_token_claims *)protobuf_c_message_unpack(
        &mu_pb_token_claims_descriptor, NULL, (*token)->claims.len, (*token)->claims.data);
    return *claims ? MU_OK : damaged();
}

static mu_status identity_of(const mu_pb_token_claims *claims, mu_identity *out) {
    *out = (mu_identity){.role = claims->role, .expires = claims->expires};
    if (!mu_role_is_known(claims->role) || mu_failed(mu_id_check(claims->id)) ||
        mu_failed(mu_scope_from_message(claims->scope, &out->scope)))
        return damaged();
    MU_SET_TEXT(out->id, claims->id);
    return MU_OK;
}

typedef struct authorities {
    ProtobufCBinaryData items[MAX_AUTHORITIES];
    size_t count;
} authorities;

static void authorities_clear(authorities *list) {
    for (size_t i = 0; i < list->count; i++)
        OPENSSL_free(list->items[i].data);
}

static mu_status authorities_from_pem(const char *pem, authorities *out) {
    MU_SCOPED(mu_chain_drop) mu_chain *chain = NULL;
    MU_TRY(mu_chain_from_pem(pem, &chain));
    if (sk_X509_num(chain) > MAX_AUTHORITIES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a token holds at most %d CA certificates",
                        MAX_AUTHORITIES);
    for (int i = 0; i < sk_X509_num(chain); i++) {
        ProtobufCBinaryData *der = &out->items[out->count++];
        int size = i2d_X509(sk_X509_value(chain, i), &der->data);
        if (size <= 0)
            return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot encode the CA's certificate");
        der->len = (size_t)size;
    }
    return MU_OK;
}

mu_status mu_token_sign(const mu_token_signer *signer, const mu_identity *identity,
                        const mu_strings *addresses, const char *ca, char **out) {
    mu_pb_scope scope;
    cluster_id cluster = cluster_of(&signer->public_key);
    mu_pb_token_claims claims =
        MU_PB(token_claims, .id = (char *)identity->id, .role = identity->role,
              .scope = mu_scope_to_message(&identity->scope, &scope), .expires = identity->expires,
              .cluster = cluster.text);
    MU_SCOPED(mu_free_drop) uint8_t *packed = NULL;
    MU_TRY(MU_NEW_ARRAY(packed, protobuf_c_message_get_packed_size(&claims.base)));
    size_t packed_size = protobuf_c_message_pack(&claims.base, packed);

    uint8_t signature[MU_SIGNATURE_BYTES];
    MU_TRY(mu_token_signer_sign(signer, packed, packed_size, signature));

    MU_SCOPED(authorities_clear) authorities roots = {0};
    MU_TRY(authorities_from_pem(ca, &roots));
    return encode(&MU_PB(token, .claims = {packed_size, packed},
                         .signature = {sizeof signature, signature},
                         .n_addresses = addresses->count, .addresses = addresses->items,
                         .n_authorities = roots.count, .authorities = roots.items),
                  out);
}

mu_status mu_token_verify(const mu_token_key *key, const char *text, mu_identity *out) {
    MU_SCOPED(mu_pb_drop) mu_pb_token *token = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_token_claims *claims = NULL;
    MU_TRY(decode(text, &token, &claims));
    if (mu_token_key_verifies(key, token->claims.data, token->claims.len, token->signature.data))
        return identity_of(claims, out);
    if (!mu_text_equal(claims->cluster, cluster_of(key).text))
        return MU_ERROR(MU_UNAUTHENTICATED, "the token is for another cluster (%.12s); this is %s",
                        claims->cluster, cluster_of(key).text);
    return MU_ERROR(MU_UNAUTHENTICATED, "the token's secret is wrong; copy it again, unchanged");
}

static mu_status append_authority(ProtobufCBinaryData der, char **bundle) {
    const uint8_t *at = der.data;
    MU_SCOPED(X509_drop) X509 *certificate = d2i_X509(NULL, &at, (long)der.len);
    if (!certificate)
        return damaged();
    MU_SCOPED(mu_free_drop) char *pem = NULL;
    MU_TRY(mu_certificate_to_pem(certificate, &pem));
    MU_SCOPED(mu_free_drop) char *before = MU_TAKE(*bundle);
    return mu_text_format(bundle, "%s%s", before ? before : "", pem);
}

mu_status mu_token_read(const char *text, mu_identity *identity, mu_strings *addresses, char **ca) {
    MU_SCOPED(mu_pb_drop) mu_pb_token *token = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_token_claims *claims = NULL;
    MU_TRY(decode(text, &token, &claims));
    MU_TRY(identity_of(claims, identity));
    for (size_t i = 0; i < token->n_addresses; i++)
        if (!mu_text_is_printable(token->addresses[i]))
            return damaged();
    MU_TRY(mu_strings_add_all(addresses, token->addresses, token->n_addresses));
    MU_SCOPED(mu_free_drop) char *bundle = NULL;
    for (size_t i = 0; i < token->n_authorities; i++)
        MU_TRY(append_authority(token->authorities[i], &bundle));
    *ca = MU_TAKE(bundle);
    return *ca ? MU_OK : damaged();
}
