/* The coordinator as the source of identities: its own, the first admin's, and everyone else's. */
#ifndef MU_COORDINATOR_MEMBERS_ISSUER_H
#define MU_COORDINATOR_MEMBERS_ISSUER_H

#include "coordinator/options.h"
#include "coordinator/store/store.h"
#include "trust/authority.h"
#include "trust/keyring.h"

/* Under the state folder. */
#define MU_ADMIN_FOLDER "admin"

#define MU_DEFAULT_TOKEN_LIFETIME 86400

typedef struct mu_issuer {
    mu_authority *authority; /* NULL when the operator supplies the certificates */
    mu_authority *peers;     /* vouches for engines to each other, and no daemon trusts it */
    mu_token_signer *signer;
    int64_t lifetime;           /* of certificates, in seconds */
    mu_credentials credentials; /* the coordinator's own; their addresses go in tokens */
    mu_keyring *keyring;        /* theirs */
    mu_strings hosts;           /* best first */
    int64_t admin_due; /* the renewal of the first admin's certificate, when that was last read */
} mu_issuer;

/* Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_issuer_open(const mu_coordinator_options *options, mu_issuer *out);
void mu_issuer_clear(mu_issuer *issuer);

/* Once the port is known. */
MU_MUST_USE mu_status mu_issuer_set_port(mu_issuer *issuer, uint16_t port);

/* Renews the admin's credentials in `folder`, or makes new ones if none there are good. */
MU_MUST_USE mu_status mu_issuer_provide_admin(const mu_issuer *issuer, mu_store *store,
                                              const char *folder);

/* From any one thread: gives the coordinator a new key and certificate, and the admin in `folder` a
 * new certificate, if those are due. */
MU_MUST_USE mu_status mu_issuer_renew(mu_issuer *issuer, const char *folder);

/* Certifies `identity` for a full lifetime from now. The caller frees `*out`. */
MU_MUST_USE mu_status mu_issuer_certify(const mu_issuer *issuer, mu_identity identity,
                                        const char *public_key, const mu_strings *hosts,
                                        char **out);

/* The same for a worker that has been found at `address`, which the certificate then names. */
MU_MUST_USE mu_status mu_issuer_certify_worker(const mu_issuer *issuer, mu_identity identity,
                                               const char *public_key, const char *address,
                                               char **out);

/* Makes a token, which counts once its claims are stored. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_issuer_make_token(const mu_issuer *issuer,
                                           const mu_pb_create_token_request *wish,
                                           mu_pb_create_token_reply **out);

#endif
