#include "coordinator/training/runs.h"

#include <semaphore.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "client/state.h"
#include "coordinator/training/run.h"

static mu_run *run_at(const mu_list *link) {
    return MU_OWNER(link, mu_run, link);
}

mu_status mu_runs_open(struct mu_coordinator *coordinator, const mu_members *members,
                       mu_engine *engine, const char *state_dir, mu_runs **out) {
    MU_SCOPED(mu_runs_drop) mu_runs *runs = NULL;
    MU_TRY(MU_NEW(runs));
    *runs = (mu_runs){.coordinator = coordinator,
                      .members = members,
                      .engine = engine,
                      .founding = PTHREAD_MUTEX_INITIALIZER,
                      .door = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                      .closed = true,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
    mu_list_init(&runs->all);
    mu_list_init(&runs->links);
    mu_path state;
    MU_TRY(mu_path_resolve(state_dir, &state));
    MU_TRY(mu_path_format(&runs->folder, "%s/runs", state.text));
    MU_TRY(mu_path_format(&runs->uploads, "%s/" MU_STATE_UPLOADS, state.text));
    if (mu_path_exists(runs->uploads.text))
        MU_TRY(mu_folder_remove(runs->uploads.text));
    MU_TRY(mu_runner_create(engine, "muster-events", &runs->herald));
    mu_runs_serve(members->server, runs);
    mu_trainers_serve(members->server, runs);
    *out = MU_TAKE(runs);
    return MU_OK;
}

void mu_runs_destroy(mu_runs *runs) {
    mu_runner_drop(&runs->herald);
    for (mu_list *link; (link = mu_list_pop(&runs->all));)
        mu_run_close(run_at(link));
    pthread_cond_destroy(&runs->changed);
    pthread_mutex_destroy(&runs->lock);
    pthread_rwlock_destroy(&runs->door);
    pthread_mutex_destroy(&runs->founding);
    free(runs);
}

typedef struct visit {
    mu_task task;
    mu_engine *engine;
    mu_visitor visitor;
    void *context;
    mu_status outcome;
    sem_t over;
} visit;

static void pay_visit(mu_task *task) {
    visit *call = MU_OWNER(task, visit, task);
    call->outcome = call->visitor(call->context);
    sem_post(&call->over);
}

static void defer_visit(mu_task *task) {
    task->run = pay_visit;
    mu_engine_defer(MU_OWNER(task, visit, task)->engine, task);
}

static mu_status visit_bulk_thread(mu_engine *engine, mu_visitor visitor, void *context) {
    visit call = {
        .task.run = defer_visit, .engine = engine, .visitor = visitor, .context = context};
    sem_init(&call.over, 0, 0);
    mu_engine_post(engine, &call.task);
    while (sem_wait(&call.over) != 0)
        continue; /* a signal */
    sem_destroy(&call.over);
    return call.outcome;
}

mu_status mu_runs_visit(mu_runs *runs, mu_visitor visitor, void *context) {
    pthread_rwlock_rdlock(&runs->door);
    mu_status outcome =
        runs->closed ? visitor(context) : visit_bulk_thread(runs->engine, visitor, context);
    pthread_rwlock_unlock(&runs->door);
    return outcome;
}

void mu_runs_announce(mu_runs *runs) {
    MU_LOCKED(&runs->lock);
    runs->changes++;
    pthread_cond_broadcast(&runs->changed);
}

static uint64_t count_changes(mu_runs *runs) {
    MU_LOCKED(&runs->lock);
    return runs->changes;
}

static void wait_for_change(mu_runs *runs, uint64_t seen, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    MU_LOCKED(&runs->lock);
    while (runs->changes == seen &&
           pthread_cond_clockwait(&runs->changed, &runs->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
}

mu_status mu_runs_await(mu_runs *runs, mu_visitor visitor, void *context, mu_time deadline) {
    for (;;) {
        uint64_t seen = count_changes(runs);
        mu_status outcome = mu_runs_visit(runs, visitor, context);
        if (outcome.code != MU_NOT_YET.code)
            return outcome;
        if (mu_now() >= deadline)
            return mu_status_with_code(MU_DEADLINE_EXCEEDED, outcome);
        wait_for_change(runs, seen, deadline);
    }
}

mu_status mu_runs_check_serving(const mu_runs *runs) {
    return runs->stopping ? MU_SHUTTING_DOWN("coordinator") : MU_OK;
}

static mu_status dismiss_all(void *context) {
    mu_runs *runs = context;
    runs->stopping = true;
    MU_LIST_EACH (at, &runs->all) {
        run_at(at)->last_asked = false; /* a last checkpoint that failed gets another try */
        mu_run_dismiss(run_at(at), mu_runs_check_serving(runs));
    }
    return MU_OK;
}

static mu_status deactivate_all(void *context) {
    mu_runs *runs = context;
    /* One that is not listed is being made or deleted, by a thread that will remove it. */
    MU_LIST_EACH (at, &runs->all)
        MU_TRY(run_at(at)->listed ? mu_run_deactivate(run_at(at)) : MU_NOT_YET);
    return runs->requests > 0 || mu_runner_backlog(runs->herald) > 0 ? MU_NOT_YET : MU_OK;
}

void mu_runs_set_closed(mu_runs *runs, bool closed) {
    pthread_rwlock_wrlock(&runs->door);
    runs->closed = closed;
    pthread_rwlock_unlock(&runs->door);
}

mu_status mu_runs_stop(mu_runs *runs) {
    if (runs->closed)
        return MU_OK;
    MU_TRY(mu_runs_visit(runs, dismiss_all, runs));
    MU_TRY(mu_runs_await(runs, deactivate_all, runs, MU_NEVER));
    mu_runs_set_closed(runs, true);
    MU_LIST_EACH (at, &runs->all)
        MU_TRY(mu_run_check_saved(run_at(at)));
    return MU_OK;
}

static bool is_visible(const mu_run *run, const mu_identity *caller) {
    return run->listed && !mu_failed(mu_identity_check_run(caller, run->settings.name));
}

mu_status mu_runs_find(const mu_runs *runs, const mu_identity *caller, const char *name,
                       mu_run **out) {
    if (!*name && caller->scope.kind == MU_PB_SCOPE_KIND_RUN)
        name = caller->scope.name;
    MU_TRY(mu_identity_check_run(caller, name));
    size_t found = 0;
    MU_LIST_EACH (at, &runs->all) {
        if (run_at(at)->listed && (!*name || mu_text_equal(run_at(at)->settings.name, name))) {
            *out = run_at(at);
            found++;
        }
    }
    if (found == 1)
        return MU_OK;
    if (*name)
        return MU_ERROR(MU_NOT_FOUND, "there is no run '%.200s'; see 'muster train list'", name);
    return found ? MU_ERROR(MU_INVALID_ARGUMENT,
                            "name one of the %zu runs; see 'muster train list'", found)
                 : MU_ERROR(MU_NOT_FOUND, "there is no run; see 'muster train create --help'");
}

mu_status mu_runs_describe(const mu_runs *runs, const mu_identity *caller, mu_messages *out,
                           mu_messages *curves) {
    MU_LIST_EACH (at, &runs->all) {
        const mu_run *run = run_at(at);
        if (!is_visible(run, caller))
            continue;
        MU_TRY(mu_run_describe(run, false, out));
        if (curves)
            MU_TRY(mu_curve_describe(&run->curve, run->settings.name, curves));
    }
    return MU_OK;
}
