/* A cluster's CA, token key and gate, without the cluster. */
#ifndef MU_TESTING_REALM_H
#define MU_TESTING_REALM_H

#include "trust/authority.h"
#include "trust/credentials.h"
#include "trust/gate.h"

typedef struct realm {
    mu_authority *authority;
    mu_token_signer *signer;
    mu_gate *gate; /* open */
} realm;

/* Keeps its keys in `name` under the test's folder. */
realm realm_open(void **state, const char *name);
void realm_close(realm *trust);

/* Each is good for an hour. */
mu_identity realm_identity(const char *id, mu_role role);
mu_credentials realm_certificate(const realm *trust, const char *id, mu_role role);
mu_credentials realm_token(const realm *trust, const char *id, mu_role role);

#endif
