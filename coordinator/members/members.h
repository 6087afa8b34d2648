/* The RPCs about who belongs to the cluster. */
#ifndef MU_COORDINATOR_MEMBERS_MEMBERS_H
#define MU_COORDINATOR_MEMBERS_MEMBERS_H

#include "coordinator/members/issuer.h"
#include "coordinator/members/roster.h"

/* What both services work with. All of it is borrowed. */
typedef struct mu_members {
    mu_engine *engine;
    mu_server *server;
    mu_store *store;
    mu_gate *gate;
    const mu_issuer *issuer;
    mu_roster *roster;
    mu_log log;
} mu_members;

/* Enroll, Renew, tokens and removal. Tells the gate of the stored revocations. `members` must
 * outlive the server's calls. */
MU_MUST_USE mu_status mu_access_serve(mu_members *members);

typedef struct mu_token_changes {
    mu_change items[16];
    size_t count;
} mu_token_changes;

/* The changes that store a new token, and take some expired ones out. They borrow from both. */
mu_token_changes mu_access_token_changes(const mu_store *store, const mu_pb_token_claims *claims);

/* Hello, Heartbeat and PauseWorker, and the watch for silent workers. */
typedef struct mu_membership mu_membership;

MU_MUST_USE mu_status mu_membership_serve(const mu_members *members, mu_time heartbeat_timeout,
                                          mu_membership **out);

/* After the server is closed. */
void mu_membership_destroy(mu_membership *membership);
MU_DEFINE_DROP(mu_membership, mu_membership_destroy);

#endif
