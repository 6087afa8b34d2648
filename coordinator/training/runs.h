/* The coordinator's training runs.
 *
 * They live on the bulk thread. Any other thread reaches them by a visit, on which the public API
 * is built, and on that the RPCs that change a run. */
#ifndef MU_COORDINATOR_TRAINING_RUNS_H
#define MU_COORDINATOR_TRAINING_RUNS_H

#include <pthread.h>
#include <stdatomic.h>

#include <muster/training.h>

#include "base/path.h"
#include "coordinator/members/members.h"
#include "rpc/control.h"
#include "rpc/runner.h"

typedef struct mu_runs {
    struct mu_coordinator *coordinator;
    const mu_members *members; /* the main thread's, but for the log and the issuer */
    mu_engine *engine;
    mu_path folder, uploads;

    /* The bulk thread's. */
    mu_list all;
    mu_list links;     /* the connections of native trainers */
    size_t requests;   /* of admins, each on a thread of its own */
    mu_runner *herald; /* runs callbacks */
    uint64_t events;   /* handed to it */
    bool stopping;

    pthread_mutex_t founding; /* held to create or delete a run */
    pthread_rwlock_t door;    /* read-held for a visit */
    bool closed;              /* under the door: the bulk thread will change nothing more */

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    uint64_t changes, events_delivered;
    pthread_t herald_thread;
    bool heralding;
} mu_runs;

/* Before the server starts. `engine` is its bulk one. */
MU_MUST_USE mu_status mu_runs_open(struct mu_coordinator *coordinator, const mu_members *members,
                                   mu_engine *engine, const char *state_dir, mu_runs **out);

/* Once the bulk thread runs: brings back the stored runs. */
MU_MUST_USE mu_status mu_runs_restore(mu_runs *runs);

/* While it still runs: sends the trainers away, and waits for checkpoints and callbacks. Does
 * nothing unless mu_runs_restore was called. Fails if a checkpoint did, and has stopped all the
 * same. */
MU_MUST_USE mu_status mu_runs_stop(mu_runs *runs);

/* After the server is destroyed, and before the engine is. */
void mu_runs_destroy(mu_runs *runs);
MU_DEFINE_DROP(mu_runs, mu_runs_destroy);

/* Whether visits run on their callers' threads, as they do until the runs are restored. */
void mu_runs_set_closed(mu_runs *runs, bool closed);

typedef mu_status (*mu_visitor)(void *context);

/* From any other thread: runs `visitor` on the bulk thread, outside its callbacks. Once the runs
 * have stopped it runs on the caller's, and may only read. */
MU_MUST_USE mu_status mu_runs_visit(mu_runs *runs, mu_visitor visitor, void *context);

/* Visits again after each change for as long as the visitor gives OUT_OF_RANGE, which stands for
 * "not yet", and becomes DEADLINE_EXCEEDED at `deadline`. */
MU_MUST_USE mu_status mu_runs_await(mu_runs *runs, mu_visitor visitor, void *context,
                                    mu_time deadline);
#define MU_NOT_YET ((mu_status){.code = MU_OUT_OF_RANGE})

/* The rest is for the bulk thread. */

/* Wakes those who await a change. */
void mu_runs_announce(mu_runs *runs);

/* UNAVAILABLE once they are stopping. */
MU_MUST_USE mu_status mu_runs_check_serving(const mu_runs *runs);

/* Whether a run outside the caller's scope exists is not told. An empty name means the one that the
 * caller is confined to, or else the only one. */
MU_MUST_USE mu_status mu_runs_find(const mu_runs *runs, const mu_identity *caller, const char *name,
                                   mu_run **out);

/* Adds a mu_pb_run for each that `caller` may see, without its trainers; and to `curves`, which may
 * be NULL, a mu_pb_loss_curve. */
MU_MUST_USE mu_status mu_runs_describe(const mu_runs *runs, const mu_identity *caller,
                                       mu_messages *out, mu_messages *curves);

/* The RPCs of admins, and those of trainers. */
void mu_runs_serve(mu_server *server, mu_runs *runs);
void mu_trainers_serve(mu_server *server, mu_runs *runs);

#endif
