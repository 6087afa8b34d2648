/* A trainer's seat in a run: it joins, sends heartbeats, and joins again when the seat is lost.
 * All of it but the atomics belongs to its engine's thread. */
#ifndef MU_CLIENT_TRAINING_TETHER_H
#define MU_CLIENT_TRAINING_TETHER_H

#include "base/backoff.h"
#include "client/connection.h"
#include "rpc/call.h"
#include "services.h"

/* Zero it, then set the first five. */
typedef struct mu_tether {
    mu_engine *engine;
    const mu_connection *connection; /* whose credentials and route it uses */
    mu_pb_join_run_request *wish;    /* its own, for mu_pb_drop */
    mu_time patience;
    /* It has been seated, or has closed its channel and so ended every call on that. */
    void (*changed)(struct mu_tether *tether);

    _Atomic bool paused;
    _Atomic uint64_t local_step;
    _Atomic uint64_t joins;

    mu_channel *channel;
    mu_pb_join_run_reply *terms;
    mu_status trouble; /* why the seat is lost or in doubt, until there is another */
    mu_status failure; /* why there will be none */

    mu_timer retry, pulse, watchdog;
    mu_backoff backoff;
    mu_time lost_at; /* 0 once the coordinator has answered a call again */
    bool beating;    /* a heartbeat is unanswered */

    /* From the heartbeats. */
    bool run_paused;
    mu_time run_paused_at; /* when one last found it so */
    char awaited[sizeof(mu_status)];
} mu_tether;

/* It joins once the engine is stepped. */
void mu_tether_start(mu_tether *tether);
void mu_tether_close(mu_tether *tether);

/* Calls may be made, on `channel` and with the seat in `terms`. */
static inline bool mu_tether_is_seated(const mu_tether *tether) {
    return tether->terms && !mu_failed(tether->trouble);
}

mu_pb_trainer_heartbeat_request mu_tether_heartbeat(const mu_tether *tether);

/* Any reply shows that the coordinator lives, though a heartbeat may be queued behind tensors. */
void mu_tether_note_reply(mu_tether *tether);

/* A call has ended with UNAVAILABLE. */
void mu_tether_doubt(mu_tether *tether, mu_status trouble);

#endif
