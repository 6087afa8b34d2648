/* Finding the coordinator among its addresses. */
#ifndef MU_RPC_DIAL_H
#define MU_RPC_DIAL_H

#include "rpc/channel.h"
#include "rpc/protocol.h"

typedef struct mu_dial mu_dial;

typedef enum mu_dial_routes {
    MU_DIAL_DIRECT,
    MU_DIAL_PROXY_FIRST /* each address through the environment's proxy, if any, and then without */
} mu_dial_routes;

/* How long a dial may take, for one who keeps trying. It is short until a try has run out of time.
 * From then on it is as long as a server waits for a handshake: were a crowd to give theirs up
 * while they are queued, the coordinator would spend all its time on callers that have left. */
static inline mu_time mu_dial_patience(bool has_timed_out) {
    return has_timed_out ? MU_HANDSHAKE_TIMEOUT : 5 * MU_SECOND;
}

/* Takes `channel`, which is NULL after a failure. The dial is gone by then. */
typedef void (*mu_dial_done)(void *context, mu_status status, mu_channel *channel);

/* Tries the addresses in `credentials`, which must outlive the dial, with no proxy. Each gets a
 * short head start on the next, so one that leads nowhere costs little. The first to prove itself
 * wins, and is sent no secret before that. The channel is a light one, for control messages. */
MU_MUST_USE mu_status mu_dial_start(mu_engine *engine, const mu_credentials *credentials,
                                    mu_time deadline, mu_dial_done done, void *context,
                                    mu_dial **out);
void mu_dial_abandon(mu_dial *dial);

/* The same by `routes` and for any messages, stepping the engine until it is over or stopped. */
MU_MUST_USE mu_status mu_dial_wait(mu_engine *engine, const mu_credentials *credentials,
                                   mu_dial_routes routes, mu_time deadline, mu_channel **out);

#endif
