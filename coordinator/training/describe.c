/* How a run and its trainers look from outside: in structs, and in messages. */
#include <inttypes.h>

#include "base/sized.h"
#include "base/text.h"
#include "coordinator/training/run.h"

mu_trainer_info mu_run_trainer_info(const mu_run *run, const mu_trainer_entry *trainer) {
    mu_time now = mu_now();
    mu_time current = mu_trainer_is_connected(trainer) ? now - trainer->changed : 0;
    mu_trainer_info info = {
        .size = sizeof info,
        .id = trainer->id,
        .state = mu_course_trainer_state(&run->course, trainer),
        .shard = trainer->shard,
        .batch_size = trainer->batch_size,
        .accumulation = trainer->accumulation,
        .local_step = trainer->local_step,
        .pushes = trainer->pushes,
        .refusals = trainer->refusals,
        .last_loss = trainer->last_loss,
        .samples_per_second = trainer->samples_per_second,
        .silent_seconds = mu_seconds(now - trainer->heard),
        .connected_seconds = mu_seconds(trainer->connected_before + current),
        .bytes_received = trainer->bytes_received,
        .bytes_sent = trainer->bytes_sent,
    };
    MU_SET_TEXT(info.name, trainer->name);
    return info;
}

static const mu_status *worst_problem(const mu_run *run) {
    if (mu_failed(run->course.failure))
        return &run->course.failure;
    if (mu_failed(run->step_problem) && !run->course.finished)
        return &run->step_problem;
    const mu_status *saving = run->keeper.answered ? &run->keeper.outcome : &run->keeper.skipped;
    return mu_failed(*saving) ? saving : &run->port_problem;
}

static mu_run_progress progress_of(const mu_run *run) {
    const mu_course *course = &run->course;
    mu_run_progress out = {
        .size = sizeof out,
        .state = mu_course_state(course),
        .step = course->step,
        .learning_rate = mu_schedule_rate(&run->settings, course->step),
        .connected = mu_crew_count(&course->crew, mu_trainer_is_connected),
        .active = course->paused ? 0 : mu_crew_count(&course->crew, mu_trainer_is_working),
        .trainers = course->crew.count,
        .total_samples = run->samples,
        .last_loss = mu_average_value(run->last_step.loss),
        .average_loss = mu_trend_loss(&run->trend),
        .samples_per_second = mu_trend_samples_per_second(&run->trend),
    };
    mu_course_describe_wait(course, out.awaited, sizeof out.awaited);
    MU_SET_TEXT(out.problem, worst_problem(run)->message);
    MU_SET_TEXT(out.last_checkpoint, run->keeper.last.text);
    return out;
}

static mu_status describe_trainer(const mu_run *run, mu_trainer_entry *trainer, mu_messages *out) {
    mu_trainer_info info = mu_run_trainer_info(run, trainer);
    mu_pb_trainer_info message = MU_PB(
        trainer_info, .id = info.id, .name = info.name, .state = (mu_pb_trainer_state)info.state,
        .shard = info.shard, .profile = &trainer->profile, .batch_size = info.batch_size,
        .accumulation = info.accumulation, .local_step = info.local_step, .pushes = info.pushes,
        .last_loss = info.last_loss, .samples_per_second = info.samples_per_second,
        .silent_ms = (uint64_t)(info.silent_seconds * 1000),
        .connected_ms = (uint64_t)(info.connected_seconds * 1000),
        .bytes_received = info.bytes_received, .bytes_sent = info.bytes_sent,
        .refusals = info.refusals, .last_refusal = trainer->last_refusal.message);
    return mu_messages_add(out, &message.base);
}

mu_status mu_run_describe(const mu_run *run, bool with_trainers, mu_messages *out) {
    MU_SCOPED(mu_messages_clear) mu_messages trainers = {0};
    MU_SCOPED(mu_pb_drop) mu_pb_step_report *last_step = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_step_report *evaluation = NULL;
    for (size_t i = 0; with_trainers && i < run->course.crew.count; i++)
        MU_TRY(describe_trainer(run, run->course.crew.trainers[i], &trainers));
    MU_TRY(mu_tally_describe(&run->last_step, &last_step));
    MU_TRY(mu_tally_describe(&run->evaluation, &evaluation));
    mu_run_progress now = progress_of(run);
    mu_text_clean(now.last_checkpoint);
    mu_pb_run message = MU_PB(
        run, .settings = run->wire_settings, .state = (mu_pb_run_state)now.state, .step = now.step,
        .learning_rate = now.learning_rate, .parameters = run->layout.parameters,
        .total_samples = now.total_samples, .average_loss = now.average_loss,
        .samples_per_second = now.samples_per_second, .connected = now.connected,
        .active = now.active, .awaited = now.awaited, .problem = now.problem,
        .last_checkpoint = now.last_checkpoint, .last_step = last_step,
        .last_evaluation = evaluation, .n_trainers = trainers.count, .trainers = trainers.items,
        .unsaved = run->course.finished && mu_failed(mu_run_check_saved(run)));
    return mu_messages_add(out, &message.base);
}

typedef struct query {
    const mu_run *run;
    void *out;
    bool by_id;
    uint64_t key;
} query;

static mu_status read_progress(void *context) {
    const query *wish = context;
    mu_run_progress progress = progress_of(wish->run);
    return mu_write_sized(wish->out, &progress, sizeof progress);
}

mu_status mu_run_get_progress(mu_run *run, mu_run_progress *out) {
    return mu_runs_visit(run->runs, read_progress, &(query){.run = run, .out = out});
}

static mu_status read_trainer(void *context) {
    const query *wish = context;
    const mu_crew *crew = &wish->run->course.crew;
    for (size_t i = 0; i < crew->count; i++) {
        if (wish->key == (wish->by_id ? crew->trainers[i]->id : i)) {
            mu_trainer_info info = mu_run_trainer_info(wish->run, crew->trainers[i]);
            return mu_write_sized(wish->out, &info, sizeof info);
        }
    }
    return MU_ERROR(MU_NOT_FOUND, "run '%s' has no trainer with the %s %" PRIu64,
                    wish->run->settings.name, wish->by_id ? "id" : "index", wish->key);
}

mu_status mu_run_get_trainer_at(mu_run *run, size_t index, mu_trainer_info *out) {
    return mu_runs_visit(run->runs, read_trainer, &(query){run, out, false, index});
}

mu_status mu_run_get_trainer(mu_run *run, uint64_t id, mu_trainer_info *out) {
    return mu_runs_visit(run->runs, read_trainer, &(query){run, out, true, id});
}
