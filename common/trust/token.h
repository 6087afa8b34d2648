/* Tokens: all that a newcomer needs to find the cluster, verify it, and prove a role. */
#ifndef MU_TRUST_TOKEN_H
#define MU_TRUST_TOKEN_H

#include "base/memory.h"
#include "base/strings.h"
#include "trust/identity.h"

#define MU_TOKEN_PREFIX "mu1."

enum {
    MU_MAX_TOKEN_BYTES = 7000, /* gRPC refuses headers much larger */
    MU_SIGNATURE_BYTES = 64
};

/* Checks a cluster's tokens. Not a secret. */
typedef struct mu_token_key {
    uint8_t bytes[32];
} mu_token_key;

/* Makes a cluster's tokens. It is apart from the CA, so that tokens also work when the operator
 * supplies the certificates. */
typedef struct mu_token_signer mu_token_signer;

/* Opens token-key.pem in `folder`, making it on the first start. */
MU_MUST_USE mu_status mu_token_signer_open(const char *folder, mu_token_signer **out);
void mu_token_signer_close(mu_token_signer *signer);
MU_DEFINE_DROP(mu_token_signer, mu_token_signer_close);

const mu_token_key *mu_token_signer_key(const mu_token_signer *signer);

/* Both are safe from any thread. A signature has MU_SIGNATURE_BYTES. */
MU_MUST_USE mu_status mu_token_signer_sign(const mu_token_signer *signer, const uint8_t *bytes,
                                           size_t size, uint8_t *signature);
bool mu_token_key_verifies(const mu_token_key *key, const uint8_t *bytes, size_t size,
                           const uint8_t *signature);

/* `ca` is in PEM. The caller frees `*out`. */
MU_MUST_USE mu_status mu_token_sign(const mu_token_signer *signer, const mu_identity *identity,
                                    const mu_strings *addresses, const char *ca, char **out);

/* For a server: who holds `text`, if `key` signed it. Whether it has expired is the gate's concern.
 * Fails with UNAUTHENTICATED. */
MU_MUST_USE mu_status mu_token_verify(const mu_token_key *key, const char *text, mu_identity *out);

/* For its holder: what `text` says, unverified. The caller frees `*ca`, which is in PEM. */
MU_MUST_USE mu_status mu_token_read(const char *text, mu_identity *identity, mu_strings *addresses,
                                    char **ca);

#endif
