/* A worker's standing with the coordinator: Hello, then heartbeats, and after any trouble Hello
 * again, from the dialling on. */
#ifndef MU_WORKER_SESSION_H
#define MU_WORKER_SESSION_H

#include <stdatomic.h>

#include "rpc/server.h"
#include "trust/keyring.h"
#include "worker/experts/shelf.h"

typedef struct mu_session mu_session;

/* All of it is borrowed. */
typedef struct mu_session_options {
    const mu_credentials *credentials; /* their keyring gets each fresh certificate */
    const char *keep_in;               /* the folder for those; NULL to ask for none */
    mu_server *server;
    mu_gate *gate;
    mu_shelf *shelf;
    mu_address advertise; /* with no host, the interface that reaches the coordinator */
    const mu_strings *model_types;
    mu_pb_run_offer *offer; /* may be NULL */
    /* The worker's own description. The session keeps its address and state up to date. */
    mu_pb_worker_info *info;
    /* Brings the usage and counters in `info` up to date. */
    void (*measure)(void *context);
    void *context;
    mu_log log;
} mu_session_options;

/* If the coordinator refuses the worker for good, the session stops the engine. */
MU_MUST_USE mu_status mu_session_start(mu_engine *engine, const mu_session_options *options,
                                       mu_session **out);

/* That refusal, if there was one. */
mu_status mu_session_refusal(const mu_session *session);

/* The worker's own description, brought up to date. */
const mu_pb_worker_info *mu_session_describe(mu_session *session);

/* Fails, saying why, unless the worker serves and has once had all of its share. */
MU_MUST_USE mu_status mu_session_check_ready(const mu_session *session);

/* Steps the engine until the coordinator says that no expert depends on this worker alone, or that
 * nothing can be done. One that is away is waited for, as it may be restarting too. It gives up at
 * `deadline`, or once it is `hurried`. */
void mu_session_hand_over(mu_session *session, mu_time deadline, const atomic_bool *hurried);

/* Tells the coordinator that the worker is leaving, stepping the engine for a moment. */
void mu_session_end(mu_session *session);
MU_DEFINE_DROP(mu_session, mu_session_end);

#endif
