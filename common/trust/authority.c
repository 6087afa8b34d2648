#include "trust/authority.h"

#include <string.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "trust/certificate.h"
#include "trust/credentials.h"
#include "trust/key.h"

#define CA_KEY_FILE "ca-key.pem"
#define CA_LIFETIME (INT64_C(30) * 365 * 86400)

enum {
    SERIAL_BITS = 127,
    LEAST_KEY_STRENGTH = 112
};

MU_DEFINE_DROP(BIGNUM, BN_free);
MU_DEFINE_DROP(GENERAL_NAME, GENERAL_NAME_free);
MU_DEFINE_DROP(X509_EXTENSION, X509_EXTENSION_free);

struct mu_authority {
    char *pem;
    mu_chain *chain;
    EVP_PKEY *key;
};

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value) {
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    MU_SCOPED(X509_EXTENSION_drop)
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
    return extension && X509_add_ext(certificate, extension, -1);
}

/* Fills in what every certificate has. A CA is its own `issuer`. */
static bool describe(X509 *certificate, X509 *issuer, const char *name, EVP_PKEY *key,
                     int64_t expires) {
    MU_SCOPED(BIGNUM_drop) BIGNUM *serial = BN_new();
    return serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
           BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
           X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_TIME_set(X509_getm_notBefore(certificate), mu_unix_now() - MU_BACKDATING) &&
           ASN1_TIME_set(X509_getm_notAfter(certificate), expires) &&
           X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                      MBSTRING_UTF8, (const unsigned char *)name, -1, -1, 0) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           X509_set_pubkey(certificate, key) &&
           add_extension(certificate, issuer, NID_subject_key_identifier, "hash");
}

static mu_status sign(X509 *certificate, EVP_PKEY *key, char **out) {
    if (X509_sign(certificate, key, EVP_sha256()) <= 0)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot sign a certificate");
    return mu_certificate_to_pem(certificate, out);
}

/* The certificate is written last: until it is there, a start begins afresh. */
static mu_status create(const char *folder) {
    MU_SCOPED(mu_free_drop) char *key_pem = NULL;
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = NULL;
    MU_TRY(mu_key_generate(&key_pem));
    MU_TRY(mu_private_key_from_pem(key_pem, &key));

    char id[MU_ID_SIZE];
    char name[MU_ID_SIZE] = "Muster CA ";
    MU_TRY(mu_id_generate('c', id));
    mu_text_append(name, sizeof name, "%s", id);
    MU_SCOPED(X509_drop) X509 *ca = X509_new();
    if (!ca || !describe(ca, ca, name, key, mu_unix_now() + CA_LIFETIME) ||
        !add_extension(ca, ca, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
        !add_extension(ca, ca, NID_key_usage, "critical,keyCertSign,cRLSign"))
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot make the CA's certificate");

    MU_SCOPED(mu_free_drop) char *pem = NULL;
    MU_TRY(sign(ca, key, &pem));
    MU_TRY(mu_file_replace(folder, CA_KEY_FILE, key_pem));
    return mu_file_replace(folder, MU_CA_FILE, pem);
}

mu_status mu_authority_open(const char *folder, mu_authority **out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/" MU_CA_FILE, folder));
    if (!mu_path_exists(path.text))
        MU_TRY(create(folder));

    MU_SCOPED(mu_authority_drop) mu_authority *authority = NULL;
    MU_SCOPED(mu_free_drop) char *key = NULL;
    MU_TRY(MU_NEW(authority));
    MU_TRY(mu_pem_read(folder, MU_CA_FILE, &authority->pem));
    MU_TRY(mu_pem_read(folder, CA_KEY_FILE, &key));
    MU_TRY(mu_within(mu_chain_from_pem(authority->pem, &authority->chain), "%s", path.text));
    MU_TRY(mu_within(mu_private_key_from_pem(key, &authority->key), "%s/" CA_KEY_FILE, folder));
    if (!X509_check_private_key(sk_X509_value(authority->chain, 0), authority->key))
        return mu_within(MU_CRYPTO_ERROR(MU_INVALID_ARGUMENT, CA_KEY_FILE " is not its key"), "%s",
                         path.text);
    *out = MU_TAKE(authority);
    return MU_OK;
}

void mu_authority_close(mu_authority *authority) {
    free(authority->pem);
    mu_chain_free(authority->chain);
    EVP_PKEY_free(authority->key);
    free(authority);
}

const char *mu_authority_certificate(const mu_authority *authority) {
    return authority->pem;
}

static mu_status add_name(GENERAL_NAMES *names, int type, const char *text) {
    MU_SCOPED(GENERAL_NAME_drop)
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, text, 0);
    if (!name || sk_GENERAL_NAME_push(names, name) <= 0)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot put a name in a certificate");
    name = NULL;
    return MU_OK;
}

static mu_status add_host(GENERAL_NAMES *names, const char *host) {
    mu_address address;
    MU_TRY(mu_address_parse(host, 0, &address));
    if (!*address.host || strcasestr(address.host, MU_DOMAIN))
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' cannot go in a certificate as an address", host);
    return add_name(names, mu_host_is_ip(address.host) ? GEN_IPADD : GEN_DNS, address.host);
}

static mu_status add_names(X509 *certificate, const mu_identity *identity,
                           const char *const *served, const mu_strings *hosts) {
    MU_SCOPED(GENERAL_NAMES_drop) GENERAL_NAMES *names = GENERAL_NAMES_new();
    MU_TRY(mu_allocated(names));
    MU_TRY(add_name(names, GEN_URI, mu_identity_to_uri(identity).text));
    for (; *served; served++)
        MU_TRY(add_name(names, GEN_DNS, *served));
    for (size_t i = 0; hosts && i < hosts->count; i++)
        MU_TRY(add_host(names, hosts->items[i]));
    if (X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, X509V3_ADD_DEFAULT) != 1)
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot put names in a certificate");
    return MU_OK;
}

/* `served` has the names under which its holder may serve, and ends with NULL. */
static mu_status issue(const mu_authority *authority, const mu_identity *identity,
                       const char *public_key, const char *const *served, const mu_strings *hosts,
                       char **out) {
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = NULL;
    MU_TRY(mu_public_key_from_pem(public_key, &key));
    if (EVP_PKEY_get_security_bits(key) < LEAST_KEY_STRENGTH)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the key is too weak: use P-256, or RSA of 2048 bits");

    X509 *issuer = sk_X509_value(authority->chain, 0);
    MU_SCOPED(X509_drop) X509 *leaf = X509_new();
    if (!leaf || !describe(leaf, issuer, identity->id, key, identity->expires) ||
        !add_extension(leaf, issuer, NID_authority_key_identifier, "keyid") ||
        !add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") ||
        !add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") ||
        !add_extension(leaf, issuer, NID_ext_key_usage,
                       *served ? "clientAuth,serverAuth" : "clientAuth"))
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot make a certificate");
    MU_TRY(add_names(leaf, identity, served, hosts));
    return sign(leaf, authority->key, out);
}

mu_status mu_authority_issue(const mu_authority *authority, const mu_identity *identity,
                             const char *public_key, const mu_strings *hosts, char **out) {
    mu_identity_text worker = mu_worker_name(identity->id);
    const char *served[3] = {identity->role == MU_PB_ROLE_COORDINATOR ? MU_COORDINATOR_NAME : NULL};
    if (identity->role == MU_PB_ROLE_WORKER) {
        served[0] = worker.text;
        served[1] = MU_WORKER_NAME;
    }
    return issue(authority, identity, public_key, served, hosts, out);
}

mu_status mu_authority_issue_peer(const mu_authority *authority, const mu_identity *identity,
                                  const char *public_key, const char *name, const char *realm,
                                  char **out) {
    mu_identity_text own = mu_peer_name(name);
    mu_identity_text shared = mu_peer_name(realm);
    return issue(authority, identity, public_key, (const char *[]){own.text, shared.text, NULL},
                 NULL, out);
}
