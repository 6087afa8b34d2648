/* The ways in which a program has an engine make passes. */
#include <sched.h>

#include "base/sized.h"
#include "base/thread.h"
#include "client/cluster.h"
#include "client/messaging/beacon.h"
#include "client/messaging/helm.h"

/* So that a flood cannot keep mu_engine_progress from returning. */
enum {
    MOST_PASSES = 1024
};

bool mu_engine_progress_once(mu_engine *engine) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    return mu_helm_try_pass(helm, 0);
}

bool mu_engine_progress(mu_engine *engine) {
    int passes = 0;
    while (passes < MOST_PASSES && mu_engine_progress_once(engine))
        passes++;
    return passes > 0;
}

typedef struct vigil {
    const mu_helm *helm;
    uint64_t since;
} vigil;

static bool has_news(const void *context) {
    const vigil *self = context;
    return self->helm->events != self->since;
}

bool mu_engine_wait_progress(mu_engine *engine, double timeout_s) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    if (mu_helm_is_mine(helm) || !mu_helm_await(helm, has_news, &(vigil){helm, helm->events_seen},
                                                mu_deadline_in(timeout_s)))
        return false;
    helm->events_seen = helm->events;
    helm->signalled = false;
    return true;
}

void mu_engine_signal(mu_engine *engine) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    helm->signalled = true;
    mu_helm_announce(helm);
}

mu_status mu_engine_descriptor(mu_engine *engine, int *out) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    if (!helm->beacon)
        MU_TRY(mu_beacon_create(engine, &helm->beacon));
    *out = mu_beacon_descriptor(helm->beacon);
    return MU_OK;
}

bool mu_engine_arm(mu_engine *engine) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    if (!helm->beacon)
        return true;
    /* While the thread runs, the loop is woken only by its end. */
    if (helm->thread.running) {
        mu_beacon_quiet(helm->beacon);
        return true;
    }
    if (!mu_list_is_empty(&helm->notices) || !mu_beacon_arm(helm->beacon))
        return false;
    if (helm->signalled)
        mu_beacon_fire(helm->beacon);
    helm->signalled = false;
    return true;
}

static void *make_passes(void *context) {
    mu_helm *helm = context;
    const mu_thread_options *options = &helm->thread.options;
    MU_LOCKED(&helm->lock);
    if (options->started) {
        MU_AT_HELM(helm);
        pthread_mutex_unlock(&helm->lock);
        options->started(options->context);
        pthread_mutex_lock(&helm->lock);
    }
    helm->thread.started = true;
    pthread_cond_broadcast(&helm->changed);
    while (!helm->thread.stopping) {
        if (mu_helm_pass_in_turn(helm, options->polling ? 0 : MU_NEVER) || !options->polling)
            continue;
        pthread_mutex_unlock(&helm->lock);
        sched_yield();
        pthread_mutex_lock(&helm->lock);
    }
    helm->thread.running = false;
    if (helm->beacon)
        mu_beacon_flash(helm->beacon);
    pthread_cond_broadcast(&helm->changed);
    return NULL;
}

/* One that is no longer running has let go of the lock for good. */
static void reap(mu_helm *helm) {
    if (helm->thread.running || !helm->thread.joinable)
        return;
    pthread_join(helm->thread.id, NULL);
    helm->thread.joinable = false;
}

mu_status mu_engine_start_thread(mu_engine *engine, const mu_thread_options *options) {
    mu_helm *helm = mu_helm_of(engine);
    mu_thread_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_LOCKED(&helm->lock);
    if (helm->thread.running)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the engine has a progress thread already");
    if (mu_helm_is_mine(helm))
        return MU_ERROR(MU_FAILED_PRECONDITION, "a callback cannot start the progress thread");
    reap(helm);
    helm->thread.options = settings;
    helm->thread.started = helm->thread.stopping = false;
    MU_TRY(mu_thread_start("muster-progress", make_passes, helm, &helm->thread.id));
    helm->thread.running = helm->thread.joinable = true;
    mu_engine_nudge(engine);
    while (!helm->thread.started)
        mu_helm_sleep(helm, MU_NEVER);
    return MU_OK;
}

void mu_engine_stop_thread(mu_engine *engine) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    helm->thread.stopping = true;
    mu_engine_nudge(engine);
    pthread_cond_broadcast(&helm->changed);
    while (helm->thread.running && helm->thread.stopping && !mu_helm_is_mine(helm))
        mu_helm_sleep(helm, MU_NEVER);
    reap(helm);
}

bool mu_engine_thread_is_running(mu_engine *engine) {
    return mu_engine_thread_id(engine, &(pthread_t){0});
}

bool mu_engine_thread_id(mu_engine *engine, pthread_t *out) {
    mu_helm *helm = mu_helm_of(engine);
    MU_LOCKED(&helm->lock);
    *out = helm->thread.id;
    return helm->thread.running;
}

typedef struct errand {
    mu_task task;
    mu_helm *helm;
    void (*run)(void *context);
    void *context;
    bool over;
} errand;

static void run_errand(mu_task *task) {
    errand *self = MU_OWNER(task, errand, task);
    pthread_mutex_unlock(&self->helm->lock);
    self->run(self->context);
    pthread_mutex_lock(&self->helm->lock);
    self->over = true;
}

static bool is_over(const void *context) {
    return ((const errand *)context)->over;
}

mu_status mu_engine_call(mu_engine *engine, mu_moment moment, void (*run)(void *context),
                         void *context, double timeout_s) {
    if (!run || (moment != MU_BEFORE_PASS && moment != MU_AFTER_PASS))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "a call needs a function, and a moment before or after a pass");
    mu_helm *helm = mu_helm_of(engine);
    errand self = {{.run = run_errand}, helm, run, context, false};
    MU_LOCKED(&helm->lock);
    if (mu_helm_is_mine(helm)) {
        run_errand(&self.task);
        return MU_OK;
    }
    mu_list_append(&helm->calls[moment], &self.task.link);
    mu_engine_nudge(engine);
    if (!mu_helm_await(helm, is_over, &self, mu_deadline_in(timeout_s)) &&
        mu_list_is_linked(&self.task.link)) {
        mu_list_remove(&self.task.link);
        return MU_ERROR(MU_DEADLINE_EXCEEDED,
                        "the engine made no pass within %g s, so the call was cancelled",
                        timeout_s);
    }
    mu_helm_await(helm, is_over, &self, MU_NEVER);
    return MU_OK;
}
