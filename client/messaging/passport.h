/* An engine's standing among its peers: its certificate, who has been revoked, and its entry in its
 * job's directory. The last two are kept up through the coordinator's restarts. */
#ifndef MU_CLIENT_MESSAGING_PASSPORT_H
#define MU_CLIENT_MESSAGING_PASSPORT_H

#include "base/backoff.h"
#include "client/connection.h"
#include "rpc/call.h"

/* Zeroed is closed. */
typedef struct mu_passport {
    mu_engine *engine;
    mu_channel *coordinator;
    mu_pb_certify_peer_reply *terms;
    mu_credentials credentials;
    mu_gate *gate;
    mu_address home; /* where peers reach this machine; its port is 0 unless the user chose one */
    bool secluded;   /* the whole cluster is on loopback */

    const char *address;
    void (*revoked)(struct mu_passport *passport);
    mu_timer retry;
    mu_backoff backoff;
} mu_passport;

/* Steps the engine. Close `out` after a failure too. */
MU_MUST_USE mu_status mu_passport_obtain(mu_engine *engine, const mu_connection *model,
                                         const char *job, uint32_t rank, mu_passport *out);
void mu_passport_close(mu_passport *passport);

/* From now on, `revoked` runs when the gate may have learnt something. `address` is borrowed, and
 * is NULL if there is no job. */
void mu_passport_attend(mu_passport *passport, const char *address,
                        void (*revoked)(mu_passport *passport));

static inline bool mu_passport_has_job(const mu_passport *passport) {
    return *passport->terms->job;
}

/* Fails unless `peer` has the same job, or both have none. */
MU_MUST_USE mu_status mu_passport_check_peer(const mu_passport *passport, const mu_identity *peer);

#endif
