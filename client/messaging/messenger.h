/* What is behind an engine that a program has opened. All of it is under the helm's lock, but for
 * what says otherwise. */
#ifndef MU_CLIENT_MESSAGING_MESSENGER_H
#define MU_CLIENT_MESSAGING_MESSENGER_H

#include <stdatomic.h>

#include <muster/message.h>

#include "client/messaging/helm.h"
#include "client/messaging/matcher.h"
#include "client/messaging/passport.h"

/* The most that a parcel holds beside a chunk. */
#define MU_STAGING_BYTES (128 * MU_KIB)

typedef struct mu_messenger {
    mu_helm helm;
    mu_engine_options options; /* with the defaults, and without `job`; they never change */
    mu_time peer_timeout;
    mu_passport passport;
    mu_timer inspection; /* of the peers' credentials */
    atomic_bool closing;
    mu_status loss; /* of a message whose endpoint was closed, for the next flush or the close */

    mu_list listeners, endpoints;
    mu_list stirred;  /* endpoints that may have something to do */
    mu_index by_rank; /* the endpoints that pair ranks */
    uint64_t sources; /* the last that was given to another endpoint */

    mu_matcher tagged, active;
    mu_index handlers, allocators;
    mu_list registrations; /* of both */

    mu_list orphans;       /* unmatched messages whose endpoint has gone */
    mu_list overflow;      /* those that are held on their sender's credit, oldest first */
    uint64_t held, pooled; /* the cost of all of them, and of those that are not */

    mu_list unbound; /* transfers with no endpoint */
    size_t transfers, cancellations;

    pthread_mutex_t inbox_lock; /* guards the next, in place of the helm's */
    mu_list inbox;              /* of delayed submissions */

    uint8_t staging[MU_STAGING_BYTES];
} mu_messenger;

static inline mu_messenger *mu_messenger_of(const mu_engine *engine) {
    return MU_OWNER(mu_helm_of(engine), mu_messenger, helm);
}

static inline mu_matcher *mu_messenger_matcher(mu_messenger *messenger, bool active) {
    return active ? &messenger->active : &messenger->tagged;
}

/* Holds the lock to the end of the enclosing block, and then tends the endpoints that were stirred.
 */
#define MU_ENTER(messenger)       \
    MU_SCOPED(mu_messenger_leave) \
    __attribute__((unused)) mu_messenger *entered = mu_messenger_enter(messenger)

mu_messenger *mu_messenger_enter(mu_messenger *messenger);
void mu_messenger_leave(mu_messenger **messenger);

/* Safe from any thread. Fails once the engine is being closed. */
MU_MUST_USE mu_status mu_messenger_check_open(const mu_messenger *messenger);

#endif
