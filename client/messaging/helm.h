/* How a program's threads share an engine.
 *
 * Whoever holds the lock may use the engine's things. Whoever also has the helm may step it, and is
 * the only one to run the program's callbacks, for which the lock is let go. All that follows is
 * under the lock, but for what says otherwise. */
#ifndef MU_CLIENT_MESSAGING_HELM_H
#define MU_CLIENT_MESSAGING_HELM_H

#include <muster/engine.h>

#include "base/lock.h"
#include "rpc/engine.h"

typedef struct mu_helm {
    mu_engine *engine;
    /* Starts what has been submitted or stirred. It runs on either side of each step. */
    void (*tend)(struct mu_helm *helm);

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool taken;
    pthread_t holder;
    size_t knocking; /* for the helm */
    size_t waiting;  /* on `changed` */
    uint64_t events, events_seen;
    bool signalled;

    mu_list notices;  /* of mu_task */
    mu_list calls[2]; /* the same, by mu_moment */

    struct {
        bool started, running, stopping, joinable;
        pthread_t id;
        mu_thread_options options;
    } thread;
    struct mu_beacon *beacon;
} mu_helm;

/* Without the lock, both. No thread may be running when it is closed. */
MU_MUST_USE mu_status mu_helm_open(mu_helm *helm, void (*tend)(mu_helm *helm));
void mu_helm_close(mu_helm *helm);

static inline mu_helm *mu_helm_of(const mu_engine *engine) {
    return mu_engine_context(engine);
}

/* Something has happened that a thread may be waiting for. */
void mu_helm_announce(mu_helm *helm);

/* The same, and has `notice` run in a pass. It runs under the lock, which it lets go to call back.
 */
void mu_helm_notify(mu_helm *helm, mu_task *notice);

/* Whether this thread has the helm, and so is in a callback. */
bool mu_helm_is_mine(const mu_helm *helm);

/* Waits for the helm, unless it is this thread's already. Use MU_AT_HELM. */
mu_helm *mu_helm_take(mu_helm *helm);
void mu_helm_give(mu_helm **helm);

/* Has the helm from here to the end of the enclosing block. */
#define MU_AT_HELM(helm) \
    MU_SCOPED(mu_helm_give) __attribute__((unused)) mu_helm *held_helm = mu_helm_take(helm)

/* Makes one, which waits until `deadline` at most, if the helm is free and no thread's job. Says
 * whether anything was done. */
bool mu_helm_try_pass(mu_helm *helm, mu_time deadline);

/* For the progress thread: makes one, or waits a little for the helm. */
bool mu_helm_pass_in_turn(mu_helm *helm, mu_time deadline);

/* Makes passes, or waits for another thread's, until `is_over`. False at the deadline. Not from a
 * callback. */
bool mu_helm_await(mu_helm *helm, bool (*is_over)(const void *context), const void *context,
                   mu_time deadline);

/* The same, until the notices that are due now have run. */
void mu_helm_await_notices(mu_helm *helm);

/* Sleeps until `changed` is broadcast. */
void mu_helm_sleep(mu_helm *helm, mu_time deadline);

#endif
