/* A run's callbacks, which a thread of their own delivers so that they may use the whole API. */
#include "base/lock.h"
#include "base/sized.h"
#include "base/text.h"
#include "coordinator/training/run.h"

typedef struct event {
    mu_chore chore;
    mu_runs *runs;
    mu_run_callbacks callbacks; /* only the one that is meant */
    mu_trainer_info trainer;
    mu_step_info step;
    mu_status outcome;
    char *path;
} event;

static void note_delivery(mu_runs *runs, bool begun) {
    MU_LOCKED(&runs->lock);
    runs->herald_thread = pthread_self();
    runs->heralding = begun;
    runs->events_delivered += !begun;
    pthread_cond_broadcast(&runs->changed);
}

static mu_status deliver(mu_chore *chore) {
    const event *news = MU_OWNER(chore, event, chore);
    const mu_run_callbacks *call = &news->callbacks;
    note_delivery(news->runs, true);
    if (call->on_join)
        call->on_join(call->context, &news->trainer);
    if (call->on_leave)
        call->on_leave(call->context, &news->trainer);
    if (call->on_step)
        call->on_step(call->context, &news->step);
    if (call->on_checkpoint)
        call->on_checkpoint(call->context, news->step.step, news->path, news->outcome);
    note_delivery(news->runs, false);
    return MU_OK;
}

static void discard(mu_chore *chore, mu_status outcome) {
    (void)outcome;
    event *news = MU_OWNER(chore, event, chore);
    mu_runs_announce(news->runs);
    free(news->path);
    free(news);
}

static mu_status hand_over(mu_run *run, const event *given, const char *path) {
    MU_SCOPED(mu_free_drop) event *news = NULL;
    MU_TRY(MU_NEW(news));
    *news = *given;
    news->chore = (mu_chore){.work = deliver, .done = discard};
    news->runs = run->runs;
    news->callbacks.context = run->callbacks.context;
    MU_TRY(mu_text_format(&news->path, "%s", path));
    run->runs->events++;
    mu_runner_submit(run->runs->herald, &MU_TAKE(news)->chore);
    return MU_OK;
}

static void tell(mu_run *run, const event *news, const char *path) {
    mu_status status = hand_over(run, news, path);
    if (mu_failed(status))
        mu_log_write(run->log, MU_LOG_ERROR, "run '%s' skipped a callback: %s", run->settings.name,
                     status.message);
}

void mu_run_tell_trainer(mu_run *run, const mu_trainer_entry *trainer) {
    event news = {.trainer = mu_run_trainer_info(run, trainer)};
    if (mu_trainer_is_connected(trainer))
        news.callbacks.on_join = run->callbacks.on_join;
    else
        news.callbacks.on_leave = run->callbacks.on_leave;
    if (news.callbacks.on_join || news.callbacks.on_leave)
        tell(run, &news, "");
}

void mu_run_tell_step(mu_run *run, const mu_step_info *step) {
    if (run->callbacks.on_step)
        tell(run, &(event){.callbacks.on_step = run->callbacks.on_step, .step = *step}, "");
}

void mu_run_tell_checkpoint(mu_run *run, uint64_t step, const char *path, mu_status outcome) {
    event news = {.callbacks.on_checkpoint = run->callbacks.on_checkpoint,
                  .step.step = step,
                  .outcome = outcome};
    if (news.callbacks.on_checkpoint)
        tell(run, &news, path);
}

typedef struct change {
    mu_run *run;
    mu_run_callbacks callbacks;
    uint64_t earlier_events;
} change;

static mu_status replace_callbacks(void *context) {
    change *wish = context;
    if (!wish->run->runs->closed)
        wish->run->callbacks = wish->callbacks;
    wish->earlier_events = wish->run->runs->events;
    return MU_OK;
}

mu_status mu_run_set_callbacks(mu_run *run, const mu_run_callbacks *callbacks) {
    mu_runs *runs = run->runs;
    change wish = {.run = run};
    MU_TRY(mu_read_sized(callbacks, &wish.callbacks, sizeof wish.callbacks));
    MU_TRY(mu_runs_visit(runs, replace_callbacks, &wish));
    MU_LOCKED(&runs->lock);
    if (runs->heralding && pthread_equal(runs->herald_thread, pthread_self()))
        return MU_OK;
    while (runs->events_delivered < wish.earlier_events)
        pthread_cond_wait(&runs->changed, &runs->lock);
    return MU_OK;
}
