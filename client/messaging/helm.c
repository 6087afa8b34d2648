#include "client/messaging/helm.h"

#include "client/messaging/beacon.h"

mu_status mu_helm_open(mu_helm *helm, void (*tend)(mu_helm *helm)) {
    *helm = (mu_helm){
        .tend = tend, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    mu_list_init(&helm->notices);
    mu_list_init(&helm->calls[MU_BEFORE_PASS]);
    mu_list_init(&helm->calls[MU_AFTER_PASS]);
    MU_TRY(mu_engine_create(&helm->engine));
    mu_engine_share(helm->engine, &helm->lock, helm);
    return MU_OK;
}

void mu_helm_close(mu_helm *helm) {
    mu_beacon_drop(&helm->beacon);
    if (helm->engine)
        mu_engine_share(helm->engine, NULL, NULL);
    mu_engine_drop(&helm->engine);
    pthread_cond_destroy(&helm->changed);
    pthread_mutex_destroy(&helm->lock);
}

static void wake_sleepers(mu_helm *helm) {
    if (helm->waiting > 0)
        pthread_cond_broadcast(&helm->changed);
}

void mu_helm_sleep(mu_helm *helm, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    helm->waiting++;
    pthread_cond_clockwait(&helm->changed, &helm->lock, CLOCK_MONOTONIC, &until);
    helm->waiting--;
}

void mu_helm_announce(mu_helm *helm) {
    helm->events++;
    wake_sleepers(helm);
    /* The progress thread waits for nothing of its own. */
    if (!helm->thread.running)
        mu_engine_nudge(helm->engine);
}

void mu_helm_notify(mu_helm *helm, mu_task *notice) {
    mu_list_append(&helm->notices, &notice->link);
    mu_engine_nudge(helm->engine);
}

bool mu_helm_is_mine(const mu_helm *helm) {
    return helm->taken && pthread_equal(helm->holder, pthread_self());
}

static void seize(mu_helm *helm) {
    helm->taken = true;
    helm->holder = pthread_self();
}

/* Those who sleep while the progress thread runs want news, and not the helm. */
static void release(mu_helm *helm) {
    helm->taken = false;
    if (helm->knocking > 0 || !helm->thread.running ||
        !pthread_equal(helm->holder, helm->thread.id))
        wake_sleepers(helm);
    /* A step undoes what an arm has set up. */
    if (helm->beacon)
        mu_beacon_fire(helm->beacon);
}

mu_helm *mu_helm_take(mu_helm *helm) {
    if (mu_helm_is_mine(helm))
        return NULL;
    helm->knocking++;
    while (helm->taken) {
        mu_engine_nudge(helm->engine);
        mu_helm_sleep(helm, MU_NEVER);
    }
    helm->knocking--;
    seize(helm);
    return helm;
}

void mu_helm_give(mu_helm **helm) {
    if (*helm)
        release(*helm);
}

/* Those that they add wait for the next pass, so that a chain of them cannot hold this one up. */
static bool run_all(mu_helm *helm, mu_list *tasks) {
    if (mu_list_is_empty(tasks))
        return false;
    mu_list due;
    mu_list_move(tasks, &due);
    for (mu_list *link; (link = mu_list_pop(&due));) {
        mu_task *task = MU_OWNER(link, mu_task, link);
        task->run(task);
        mu_helm_announce(helm);
    }
    return true;
}

static bool has_tasks(const mu_helm *helm) {
    return !mu_list_is_empty(&helm->notices) || !mu_list_is_empty(&helm->calls[MU_BEFORE_PASS]) ||
           !mu_list_is_empty(&helm->calls[MU_AFTER_PASS]);
}

static bool pass(mu_helm *helm, mu_time deadline) {
    uint64_t events = helm->events;
    seize(helm);
    run_all(helm, &helm->calls[MU_BEFORE_PASS]);
    helm->tend(helm);
    bool stepped =
        mu_engine_step(helm->engine, helm->events != events || has_tasks(helm) ? 0 : deadline);
    helm->tend(helm);
    run_all(helm, &helm->notices);
    run_all(helm, &helm->calls[MU_AFTER_PASS]);
    release(helm);
    return stepped || helm->events != events;
}

static bool is_free(const mu_helm *helm) {
    return !helm->taken && helm->knocking == 0;
}

bool mu_helm_try_pass(mu_helm *helm, mu_time deadline) {
    return is_free(helm) && !helm->thread.running && pass(helm, deadline);
}

bool mu_helm_pass_in_turn(mu_helm *helm, mu_time deadline) {
    if (is_free(helm))
        return pass(helm, deadline);
    mu_helm_sleep(helm, MU_NEVER);
    return true;
}

bool mu_helm_await(mu_helm *helm, bool (*is_over)(const void *context), const void *context,
                   mu_time deadline) {
    while (!is_over(context)) {
        if (is_free(helm) && !helm->thread.running)
            pass(helm, deadline);
        else
            mu_helm_sleep(helm, deadline);
        if (deadline != MU_NEVER && mu_now() >= deadline)
            return is_over(context);
    }
    return true;
}

typedef struct marker {
    mu_task task;
    bool reached;
} marker;

static void reach(mu_task *task) {
    MU_OWNER(task, marker, task)->reached = true;
}

static bool is_reached(const void *context) {
    return ((const marker *)context)->reached;
}

void mu_helm_await_notices(mu_helm *helm) {
    marker last = {.task.run = reach};
    mu_helm_notify(helm, &last.task);
    mu_helm_await(helm, is_reached, &last, MU_NEVER);
}
