/* OpenSSL's objects, to and from PEM. Private to this folder. */
#ifndef MU_TRUST_CRYPTO_H
#define MU_TRUST_CRYPTO_H

#include <openssl/evp.h>
#include <openssl/x509v3.h>

#include "base/memory.h"

typedef STACK_OF(X509) mu_chain;

static inline void mu_chain_free(mu_chain *chain) {
    sk_X509_pop_free(chain, X509_free);
}

MU_DEFINE_DROP(mu_chain, mu_chain_free);
MU_DEFINE_DROP(EVP_MD_CTX, EVP_MD_CTX_free);
MU_DEFINE_DROP(EVP_PKEY, EVP_PKEY_free);
MU_DEFINE_DROP(GENERAL_NAMES, GENERAL_NAMES_free);
MU_DEFINE_DROP(X509, X509_free);
MU_DEFINE_DROP(X509_STORE, X509_STORE_free);

/* "<what>: <OpenSSL's reason>". Clears this thread's error queue, which gRPC's TLS also reads. */
mu_status mu_crypto_reason(const char *what);
#define MU_CRYPTO_ERROR(code, what) mu_status_with_code((code), mu_crypto_reason(what))

/* At least one certificate. */
MU_MUST_USE mu_status mu_chain_from_pem(const char *pem, mu_chain **out);
MU_MUST_USE mu_status mu_private_key_from_pem(const char *pem, EVP_PKEY **out);
MU_MUST_USE mu_status mu_public_key_from_pem(const char *pem, EVP_PKEY **out);

/* The caller frees `*out`. */
MU_MUST_USE mu_status mu_certificate_to_pem(const X509 *certificate, char **out);
MU_MUST_USE mu_status mu_private_key_to_pem(const EVP_PKEY *key, char **out);
MU_MUST_USE mu_status mu_public_key_to_pem(const EVP_PKEY *key, char **out);

#endif
