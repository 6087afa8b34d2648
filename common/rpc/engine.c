#include "rpc/engine.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/lock.h"
#include "rpc/agenda.h"
#include "rpc/core.h"
#include "rpc/watcher.h"

#define POLL_TIME (100 * MU_MICROSECOND)

/* A look at gRPC's queue takes longer than a message through shared memory. While those are what
 * comes, it gets one this often. */
#define QUEUE_INTERVAL (40 * MU_MICROSECOND)

struct mu_engine {
    grpc_completion_queue *queue;
    size_t operations; /* pending, apart from `wake` */
    mu_agenda agenda;
    mu_list postponed, deferred;
    bool deferring; /* one of those is running */
    mu_time poll_until;
    atomic_bool stopped;

    mu_list sources;
    bool sources_lead; /* the latest event was theirs */
    mu_time queue_due;
    mu_watcher *watcher;

    pthread_mutex_t *guard; /* NULL unless it is shared */
    void *context;
    mu_time asleep_until; /* 0 while no thread needs waking */
    bool nudged;

    /* The C core has no way to wake a queue, but an empty batch completes at once, from any thread.
     * These exist to carry such batches. */
    grpc_channel *bell_channel;
    grpc_call *bell;
    mu_operation wake;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t rung;
    mu_list posted;
    mu_list sighted;     /* operations that a lookout has taken from the queue */
    atomic_bool ringing; /* may be read without it */
};

mu_status mu_engine_create(mu_engine **out) {
    mu_engine *engine = NULL;
    MU_TRY(MU_NEW(engine));
    mu_grpc_start();
    engine->queue = grpc_completion_queue_create_for_next(NULL);
    engine->bell_channel = grpc_lame_client_channel_create("bell", GRPC_STATUS_UNAVAILABLE, "bell");
    engine->bell = grpc_channel_create_call(engine->bell_channel, NULL, 0, engine->queue,
                                            grpc_slice_from_static_string("/bell"), NULL,
                                            mu_time_to_grpc(MU_NEVER), NULL);
    mu_agenda_init(&engine->agenda);
    mu_list_init(&engine->postponed);
    mu_list_init(&engine->deferred);
    mu_list_init(&engine->sources);
    mu_list_init(&engine->posted);
    mu_list_init(&engine->sighted);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->rung, NULL);
    *out = engine;
    return MU_OK;
}

void mu_engine_destroy(mu_engine *engine) {
    /* What is left belongs to cancelled calls, which free themselves as it completes. */
    while (engine->operations > 0 || !mu_list_is_empty(&engine->postponed))
        mu_engine_step(engine, MU_NEVER);
    mu_watcher_drop(&engine->watcher);
    grpc_call_unref(engine->bell);
    grpc_channel_destroy(engine->bell_channel);
    grpc_completion_queue_shutdown(engine->queue);
    while (grpc_completion_queue_next(engine->queue, mu_time_to_grpc(MU_NEVER), NULL).type !=
           GRPC_QUEUE_SHUTDOWN)
        continue;
    grpc_completion_queue_destroy(engine->queue);
    grpc_shutdown();
    pthread_cond_destroy(&engine->rung);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

grpc_completion_queue *mu_engine_queue(const mu_engine *engine) {
    return engine->queue;
}

mu_status mu_engine_watcher(mu_engine *engine, mu_watcher **out) {
    if (!engine->watcher)
        MU_TRY(mu_watcher_create(engine, &engine->watcher));
    *out = engine->watcher;
    return MU_OK;
}

void mu_engine_share(mu_engine *engine, pthread_mutex_t *guard, void *context) {
    engine->guard = guard;
    engine->context = context;
}

void *mu_engine_context(const mu_engine *engine) {
    return engine->context;
}

void *mu_operation_begin(mu_engine *engine, mu_operation *operation) {
    engine->operations++;
    operation->pending = true;
    return operation;
}

void mu_operation_finish(mu_engine *engine, mu_operation *operation, bool succeeded) {
    engine->operations--;
    operation->pending = false;
    operation->done(operation, succeeded);
}

void mu_operation_start(mu_engine *engine, mu_operation *operation, grpc_call *call,
                        const grpc_op *batch, size_t count) {
    void *tag = mu_operation_begin(engine, operation);
    if (grpc_call_start_batch(call, batch, count, tag, NULL) == GRPC_CALL_OK)
        return;
    grpc_call_cancel_with_status(call, GRPC_STATUS_INTERNAL, "gRPC refused an operation", NULL);
    grpc_call_start_batch(call, NULL, 0, tag, NULL);
}

static void strike_bell(mu_engine *engine) {
    grpc_call_start_batch(engine->bell, NULL, 0, &engine->wake, NULL);
}

/* Adds `link` to `list` unless they are NULL, and wakes the engine. */
static void ring(mu_engine *engine, mu_list *list, mu_list *link) {
    pthread_mutex_lock(&engine->lock);
    if (list)
        mu_list_append(list, link);
    bool first = !engine->ringing;
    engine->ringing = true;
    pthread_cond_signal(&engine->rung);
    pthread_mutex_unlock(&engine->lock);
    if (first)
        strike_bell(engine);
}

void mu_engine_post(mu_engine *engine, mu_task *task) {
    ring(engine, &engine->posted, &task->link);
}

void mu_engine_wake(mu_engine *engine) {
    ring(engine, NULL, NULL);
}

void mu_engine_nudge(mu_engine *engine) {
    engine->nudged = true;
    if (engine->asleep_until)
        mu_engine_wake(engine);
    engine->asleep_until = 0;
}

void mu_engine_stop(mu_engine *engine) {
    atomic_store(&engine->stopped, true);
    ring(engine, NULL, NULL);
}

bool mu_engine_is_stopped(const mu_engine *engine) {
    return atomic_load(&engine->stopped);
}

static void run_posted(mu_engine *engine) {
    mu_list ready;
    mu_list sighted;
    pthread_mutex_lock(&engine->lock);
    mu_list_move(&engine->posted, &ready);
    mu_list_move(&engine->sighted, &sighted);
    engine->ringing = false;
    pthread_mutex_unlock(&engine->lock);
    for (mu_list *link; (link = mu_list_pop(&sighted));) {
        mu_operation *operation = MU_OWNER(link, mu_operation, link);
        mu_operation_finish(engine, operation, operation->succeeded);
    }
    for (mu_list *link; (link = mu_list_pop(&ready));) {
        mu_task *task = MU_OWNER(link, mu_task, link);
        task->run(task);
    }
}

void mu_timer_set(mu_engine *engine, mu_timer *timer, mu_time when) {
    mu_agenda_add(&engine->agenda, timer, when);
    if (when < engine->asleep_until)
        mu_engine_nudge(engine);
}

void mu_timer_hasten(mu_engine *engine, mu_timer *timer, mu_time when) {
    if (!mu_timer_is_set(timer) || when < timer->when)
        mu_timer_set(engine, timer, when);
}

void mu_engine_expect_soon(mu_engine *engine) {
    engine->poll_until = mu_now() + POLL_TIME;
}

/* Threads that wait in gRPC take turns at all of the process's sockets, waking each other as they
 * go. An engine that expects nothing of gRPC waits apart, and so costs the others nothing. */
static bool wait_for_bell(mu_engine *engine, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    MU_LOCKED(&engine->lock);
    while (!engine->ringing)
        if (pthread_cond_clockwait(&engine->rung, &engine->lock, CLOCK_MONOTONIC, &until) != 0)
            return false;
    return true;
}

void mu_engine_add_source(mu_engine *engine, mu_source *source) {
    mu_list_append(&engine->sources, &source->link);
}

/* Each goes to the back as it is polled, so that a busy one starves no other. */
static bool poll_sources(mu_engine *engine) {
    const mu_list *last = engine->sources.previous;
    for (mu_list *link = NULL; link != last && (link = mu_list_pop(&engine->sources));) {
        mu_source *source = MU_OWNER(link, mu_source, link);
        mu_engine_add_source(engine, source);
        if (source->poll(source))
            return engine->sources_lead = true;
    }
    return false;
}

bool mu_engine_doze(mu_engine *engine, mu_time *until) {
    if (!mu_list_is_empty(&engine->postponed))
        return false;
    MU_LIST_EACH (at, &engine->sources)
        if (!MU_OWNER(at, mu_source, link)->doze(MU_OWNER(at, mu_source, link)))
            return false;
    *until = engine->asleep_until = mu_agenda_next(&engine->agenda);
    return true;
}

void mu_engine_look_out(mu_engine *engine, mu_time until) {
    grpc_event event = grpc_completion_queue_next(engine->queue, mu_time_to_grpc(until), NULL);
    if (event.type != GRPC_OP_COMPLETE)
        return;
    mu_operation *operation = event.tag;
    if (operation == &engine->wake) {
        strike_bell(engine);
    } else {
        operation->succeeded = event.success;
        ring(engine, &engine->sighted, &operation->link);
    }
}

static void release_guard(const mu_engine *engine) {
    if (engine->guard)
        pthread_mutex_unlock(engine->guard);
}

static void retake_guard(const mu_engine *engine) {
    if (engine->guard)
        pthread_mutex_lock(engine->guard);
}

static bool await_queue(mu_engine *engine, mu_time deadline) {
    grpc_event event = {.type = GRPC_QUEUE_TIMEOUT};
    release_guard(engine);
    if (engine->guard || engine->operations > 0 || wait_for_bell(engine, deadline))
        event = grpc_completion_queue_next(engine->queue, mu_time_to_grpc(deadline), NULL);
    retake_guard(engine);
    engine->asleep_until = 0;
    if (engine->sources_lead)
        engine->queue_due = mu_now() + QUEUE_INTERVAL;
    if (event.type != GRPC_OP_COMPLETE)
        return false;
    if (event.tag == &engine->wake) {
        run_posted(engine);
    } else {
        engine->sources_lead = false;
        mu_operation_finish(engine, event.tag, event.success);
    }
    return true;
}

/* The sources and the queue each go first when the other has had the latest event. */
static bool poll_all(mu_engine *engine, mu_time now) {
    if (!engine->sources_lead)
        return poll_sources(engine) || await_queue(engine, 0);
    return ((now >= engine->queue_due || engine->ringing) && await_queue(engine, 0)) ||
           poll_sources(engine);
}

static bool await_event(mu_engine *engine, mu_time deadline) {
    for (engine->nudged = false; !engine->nudged;) {
        mu_time now = mu_now();
        mu_time until = MU_MIN(deadline, mu_agenda_next(&engine->agenda));
        bool expecting = now < engine->poll_until && engine->operations > 0;
        if (now < until && !expecting && mu_engine_doze(engine, &(mu_time){0}))
            return await_queue(engine, until) || poll_sources(engine);
        if (poll_all(engine, now))
            return true;
        if (now >= until)
            return false;
        /* The peer may be waiting for this very core. */
        release_guard(engine);
        sched_yield();
        retake_guard(engine);
    }
    return false;
}

void mu_engine_postpone(mu_engine *engine, mu_task *task) {
    mu_list_append(&engine->postponed, &task->link);
    mu_engine_nudge(engine);
}

void mu_engine_defer(mu_engine *engine, mu_task *task) {
    mu_list_append(&engine->deferred, &task->link);
}

static void run_deferred(mu_engine *engine) {
    if (engine->deferring)
        return;
    engine->deferring = true;
    for (mu_list *link; (link = mu_list_pop(&engine->deferred));) {
        mu_task *task = MU_OWNER(link, mu_task, link);
        task->run(task);
    }
    engine->deferring = false;
}

bool mu_engine_step(mu_engine *engine, mu_time deadline) {
    for (mu_list *link; (link = mu_list_pop(&engine->postponed));)
        MU_OWNER(link, mu_task, link)->run(MU_OWNER(link, mu_task, link));
    bool worked = await_event(engine, deadline);
    worked |= mu_agenda_fire(&engine->agenda);
    run_deferred(engine);
    return worked;
}

void mu_engine_run(mu_engine *engine) {
    while (!mu_engine_is_stopped(engine))
        mu_engine_step(engine, MU_NEVER);
}

void mu_engine_step_both(mu_engine *first, mu_engine *second) {
    /* Neither waits while the other has work. */
    bool worked = mu_engine_step(first, 0);
    worked |= mu_engine_step(second, 0);
    if (worked)
        return;
    mu_engine_step(first, mu_now() + POLL_TIME);
    mu_engine_step(second, mu_now() + POLL_TIME);
}
