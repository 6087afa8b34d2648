/* The progress engine: the loop that drives servers, calls and timers.
 *
 * One thread at a time steps an engine, and every callback runs on it. Whatever belongs to an
 * engine is used from that thread alone; other threads hand their work in with mu_engine_post.
 * muster/engine.h gives programs this same object. */
#ifndef MU_RPC_ENGINE_H
#define MU_RPC_ENGINE_H

#include <pthread.h>

#include "base/clock.h"
#include "base/list.h"

typedef struct mu_engine mu_engine;

/* Both live inside their owner, which MU_OWNER recovers. Zero them, then set the function. */
typedef struct mu_task {
    void (*run)(struct mu_task *task);
    mu_list link;
} mu_task;

typedef struct mu_timer {
    void (*fire)(struct mu_timer *timer);
    mu_time when;
    mu_list link;
} mu_timer;

/* Events that do not come through gRPC's queue. It lives inside its owner, and leaves by its link.
 */
typedef struct mu_source {
    /* Handles what is ready, and says whether anything was. It may then have freed any source. */
    bool (*poll)(struct mu_source *source);
    /* Sees to it that its next event wakes the engine. False if one is ready already. */
    bool (*doze)(struct mu_source *source);
    mu_list link;
} mu_source;

MU_MUST_USE mu_status mu_engine_create(mu_engine **out);

/* Its servers, channels and runners must be gone. */
void mu_engine_destroy(mu_engine *engine);
MU_DEFINE_DROP(mu_engine, mu_engine_destroy);

/* Waits for an event or a timer, until `deadline` at most, and handles it. False if there was none.
 * Not from a callback. */
bool mu_engine_step(mu_engine *engine, mu_time deadline);

/* Steps until mu_engine_stop. */
void mu_engine_run(mu_engine *engine);

/* Safe from any thread. A stopped engine can still be stepped, to wind things up. */
void mu_engine_stop(mu_engine *engine);
bool mu_engine_is_stopped(const mu_engine *engine);

/* Safe from any thread. Tasks run in order; one may be posted again once it has begun. */
void mu_engine_post(mu_engine *engine, mu_task *task);

/* Safe from any thread. Has the step under way, or the next, return soon. */
void mu_engine_wake(mu_engine *engine);

/* Runs `task` as the next step begins. It must start an operation. */
void mu_engine_postpone(mu_engine *engine, mu_task *task);

/* From a callback: runs `task` as this step ends, where it may step the engine itself. Such tasks
 * run one at a time, in order. */
void mu_engine_defer(mu_engine *engine, mu_task *task);

/* Steps two engines that hand work to each other, for a moment each. */
void mu_engine_step_both(mu_engine *first, mu_engine *second);

/* An event is expected in moments: poll for it briefly before sleeping, since waking a thread costs
 * as much as a small call. */
void mu_engine_expect_soon(mu_engine *engine);

void mu_engine_add_source(mu_engine *engine, mu_source *source);

/* From now on, whichever thread holds `guard` may use what belongs to the engine. One still steps
 * it at a time, with the guard held, and lets go of it only to wait. `context` is the sharer's own.
 */
void mu_engine_share(mu_engine *engine, pthread_mutex_t *guard, void *context);
void *mu_engine_context(const mu_engine *engine);

/* Under the guard: has a step that is waiting return. Cheap if there is none. */
void mu_engine_nudge(mu_engine *engine);

/* For a thread that waits in place of a step. The doze is under the guard, and is false if a step
 * has work already; otherwise `*until` is the next timer's time. The lookout, without the guard,
 * returns when a step may have work, and leaves it for that step. */
bool mu_engine_doze(mu_engine *engine, mu_time *until);
void mu_engine_look_out(mu_engine *engine, mu_time until);

/* Setting a timer that is set moves it. */
void mu_timer_set(mu_engine *engine, mu_timer *timer, mu_time when);
void mu_timer_cancel(mu_timer *timer);

/* Sets it, unless it is set for `when` or sooner. */
void mu_timer_hasten(mu_engine *engine, mu_timer *timer, mu_time when);

static inline bool mu_timer_is_set(const mu_timer *timer) {
    return mu_list_is_linked(&timer->link);
}

#endif
