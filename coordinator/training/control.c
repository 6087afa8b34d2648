/* The public functions that steer a run, wait for it, or read its weights. */
#include "base/lock.h"
#include "base/text.h"
#include "client/training/replica.h"
#include "coordinator/coordinator.h"
#include "coordinator/training/run.h"

typedef struct search {
    mu_runs *runs;
    const char *name;
    mu_run **out;
} search;

static mu_status find(void *context) {
    const search *wish = context;
    mu_run *run = NULL;
    MU_TRY(mu_runs_find(wish->runs, &(mu_identity){0}, wish->name, &run));
    *wish->out = mu_run_hold(run);
    return MU_OK;
}

mu_status mu_run_open(struct mu_coordinator *coordinator, const char *name, mu_run **out) {
    return mu_runs_visit(coordinator->runs, find,
                         &(search){coordinator->runs, name ? name : "", out});
}

static mu_status not_yet(const mu_run *run) {
    MU_TRY(mu_run_check_open(run));
    MU_TRY(run->course.failure);
    char awaited[256];
    mu_course_describe_wait(&run->course, awaited, sizeof awaited);
    return MU_ERROR(MU_NOT_YET.code, "run '%s' still waits for %s", run->settings.name,
                    *awaited ? awaited : "its step");
}

static mu_status has_trainers(void *context) {
    const mu_course *course = &((const mu_run *)context)->course;
    bool gathered = mu_crew_count(&course->crew, mu_trainer_is_connected) >= course->needed;
    return gathered || course->finished ? MU_OK : not_yet(context);
}

static mu_status has_finished(void *context) {
    const mu_run *run = context;
    return run->course.finished ? mu_run_check_saved(run) : not_yet(run);
}

static mu_time deadline_in(double seconds) {
    const double longest = 1e9;
    return seconds < longest ? mu_now() + mu_span_of(MU_MAX(seconds, 0)) : MU_NEVER;
}

mu_status mu_run_wait_for_trainers(mu_run *run, double timeout) {
    return mu_runs_await(run->runs, has_trainers, run, deadline_in(timeout));
}

mu_status mu_run_wait_until_finished(mu_run *run, double timeout) {
    return mu_runs_await(run->runs, has_finished, run, deadline_in(timeout));
}

typedef struct order {
    mu_run *run;
    mu_status (*rule)(mu_course *course, mu_time now);
    uint64_t checkpoint; /* the number of the request */
    mu_run_state state;  /* afterwards, as its record has it */
    mu_saved_run *saved;
} order;

static mu_status apply_rule(void *context) {
    order *wish = context;
    mu_run *run = wish->run;
    MU_TRY(mu_run_check_open(run));
    MU_TRY(wish->rule(&run->course, mu_now()));
    if (mu_failed(run->port_problem))
        mu_run_reopen_port(run);
    mu_run_settle(run);
    return MU_OK;
}

static mu_status remember(const mu_run *run, mu_run_state state) {
    return mu_within(mu_run_record_write(run, state), "it is done, but a restart would forget it");
}

static mu_status steer(mu_run *run, mu_status (*rule)(mu_course *course, mu_time now),
                       mu_run_state state) {
    MU_LOCKED(&run->control);
    MU_TRY(mu_runs_visit(run->runs, apply_rule, &(order){.run = run, .rule = rule}));
    return remember(run, state);
}

static mu_status start_and_note_crew(mu_course *course, mu_time now) {
    MU_TRY(mu_course_start(course, now));
    MU_OWNER(course, mu_run, course)->started_with = course->needed;
    return MU_OK;
}

mu_status mu_run_start(mu_run *run) {
    return steer(run, start_and_note_crew, 0);
}

mu_status mu_run_pause(mu_run *run) {
    return steer(run, mu_course_pause, MU_RUN_PAUSED);
}

mu_status mu_run_resume(mu_run *run) {
    return steer(run, mu_course_resume, 0);
}

static mu_status check_weights(const mu_run *run) {
    MU_TRY(mu_run_check_open(run));
    if (!mu_run_layout(run))
        return MU_ERROR(MU_FAILED_PRECONDITION, "run '%s' has no weights yet", run->settings.name);
    return MU_OK;
}

static mu_status ask_to_save(void *context) {
    order *wish = context;
    MU_TRY(check_weights(wish->run));
    wish->checkpoint = mu_keeper_ask(wish->run);
    return MU_OK;
}

static mu_status has_saved(void *context) {
    const order *wish = context;
    const mu_keeper *keeper = &wish->run->keeper;
    return keeper->answered >= wish->checkpoint ? keeper->outcome : MU_NOT_YET;
}

mu_status mu_run_save(mu_run *run) {
    order wish = {.run = run};
    MU_TRY(mu_runs_visit(run->runs, ask_to_save, &wish));
    return mu_runs_await(run->runs, has_saved, &wish, MU_NEVER);
}

static mu_status has_saved_last(void *context) {
    const mu_run *run = context;
    return run->course.finished ? mu_run_check_saved(run) : MU_NOT_YET;
}

mu_status mu_run_finish(mu_run *run) {
    MU_LOCKED(&run->control);
    MU_TRY(mu_runs_visit(run->runs, apply_rule, &(order){.run = run, .rule = mu_course_finish}));
    MU_TRY(mu_runs_await(run->runs, has_saved_last, run, MU_NEVER));
    return remember(run, MU_RUN_FINISHED);
}

static mu_status check_same_model(const mu_layout *own, const mu_layout *other) {
    MU_TRY(mu_layout_match(own, other, NULL));
    for (size_t i = 0; i < own->count; i++)
        if (!mu_text_equal(own->slots[i].name, other->slots[i].name) ||
            own->slots[i].buffer != other->slots[i].buffer)
            return MU_ERROR(MU_INVALID_ARGUMENT, "tensor '%.120s' has another place or kind",
                            own->slots[i].name);
    return MU_OK;
}

/* Holds back further steps until the one under way, and any checkpoint, is done. */
static mu_status install_between_steps(void *context) {
    order *wish = context;
    mu_run *run = wish->run;
    MU_TRY(mu_run_check_open(run));
    run->held = run->course.stepping || !mu_keeper_is_idle(&run->keeper);
    if (run->held)
        return MU_NOT_YET;
    mu_run_poke(run);
    if (run->claim < 0)
        return run->course.failure;
    if (mu_run_layout(run))
        MU_TRY(mu_within(check_same_model(&run->layout, &wish->saved->layout),
                         "%s is not of this run's model", wish->saved->path.text));
    MU_TRY(mu_run_install(run, &wish->saved->layout, &wish->saved->state, false));
    wish->checkpoint = mu_keeper_ask(run);
    wish->state = run->course.paused ? MU_RUN_PAUSED : 0;
    return MU_OK;
}

mu_status mu_run_load(mu_run *run, const char *path) {
    if (!mu_text_is_set(path))
        return MU_ERROR(MU_INVALID_ARGUMENT, "name the checkpoint to load");
    mu_path whole;
    MU_TRY(*path == '/' ? mu_path_format(&whole, "%s", path)
                        : mu_path_format(&whole, "%s/%s", run->checkpoints.text, path));
    MU_SCOPED(mu_saved_run_clear) mu_saved_run saved = {0};
    MU_TRY(mu_saved_run_read(whole.text, &saved));
    MU_TRY(mu_saved_run_check_optimizer(&saved, &run->settings));
    order wish = {.run = run, .saved = &saved};
    MU_LOCKED(&run->control);
    MU_TRY(mu_runs_await(run->runs, install_between_steps, &wish, MU_NEVER));
    MU_TRY(mu_runs_await(run->runs, has_saved, &wish, MU_NEVER));
    return remember(run, wish.state);
}

typedef struct reading {
    mu_run *run;
    mu_training_state snapshot;
    bool counted; /* among the run's readers */
} reading;

static void reading_clear(reading *copy) {
    mu_training_state_clear(&copy->snapshot);
}

static mu_status share_weights(void *context) {
    reading *copy = context;
    mu_run *run = copy->run;
    if (run->course.stepping) {
        run->readers += !copy->counted;
        copy->counted = true;
        return MU_NOT_YET;
    }
    if (copy->counted) {
        run->readers--;
        mu_run_poke(run);
    }
    if (run->state.weights.count == 0)
        return check_weights(run);
    copy->snapshot.step = run->state.step;
    return mu_parts_share(&run->state.weights, &copy->snapshot.weights);
}

mu_status mu_run_read_weights(mu_run *run, const mu_tensor *tensors, size_t count, uint64_t *step) {
    MU_SCOPED(reading_clear) reading copy = {.run = run};
    MU_TRY(mu_runs_await(run->runs, share_weights, &copy, MU_NEVER));
    if (step)
        *step = copy.snapshot.step;
    MU_SCOPED(mu_replica_clear) mu_replica replica = {0};
    MU_TRY(mu_replica_init(tensors, count, &replica));
    MU_TRY(
        mu_within(mu_replica_follow(&replica, &run->layout, false), "the model is not the run's"));
    for (size_t part = 0; part < copy.snapshot.weights.count; part++)
        mu_replica_fill(&replica, part, copy.snapshot.weights.blobs[part]->data);
    return MU_OK;
}
