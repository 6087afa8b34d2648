/* Verifying a certificate, and reading the identity in it. Private to this folder. */
#ifndef MU_TRUST_CERTIFICATE_H
#define MU_TRUST_CERTIFICATE_H

#include "trust/crypto.h"
#include "trust/identity.h"

/* A new certificate works on a machine whose clock is so many seconds behind. */
#define MU_BACKDATING 86400

/* Halfway from when Muster would have issued it to its expiry, in seconds since 1970. */
int64_t mu_certificate_midlife(const X509 *certificate);

/* Trusts each certificate in `pem`. */
MU_MUST_USE mu_status mu_roots_from_pem(const char *pem, X509_STORE **out);

/* `chain` starts with a member's certificate. Fails with UNAUTHENTICATED. */
MU_MUST_USE mu_status mu_chain_verify(X509_STORE *roots, mu_chain *chain, int64_t now,
                                      mu_identity *out);

/* Fails if `identity` is a daemon's, and callers would turn down its certificate. They could not
 * say why, so its holder checks. */
MU_MUST_USE mu_status mu_certificate_check_serving(X509 *certificate, const mu_identity *identity);

#endif
