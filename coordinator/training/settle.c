/* Acting on a run's rules: making its steps, and ending it. */
#include <inttypes.h>

#include "coordinator/training/run.h"

/* Nothing pokes a run when its intake drains, so one that is closing down looks. */
#define CLOSING_POLL (10 * MU_MILLISECOND)

void mu_counted_push_destroy(mu_counted_push *counted) {
    mu_push_drop(&counted->push);
    mu_pb_drop(&counted->header);
    free(counted);
}

static mu_counted_push *counted_at(const mu_list *link) {
    return MU_OWNER(link, mu_counted_push, ballot.link);
}

void mu_run_drop_queue(mu_run *run) {
    for (mu_ballot *ballot; (ballot = mu_course_dequeue(&run->course));)
        mu_counted_push_destroy(counted_at(&ballot->link));
}

static mu_status compute_step(mu_chore *chore) {
    mu_run *run = MU_OWNER(chore, mu_run, step);
    mu_weighted_push pushes[MU_MAX_STEP_PUSHES];
    size_t count = 0;
    MU_LIST_EACH (at, &run->ballots)
        pushes[count++] = (mu_weighted_push){counted_at(at)->push, counted_at(at)->header->samples};
    mu_status status = mu_stepper_apply(run->stepper, pushes, count, &run->state);
    /* Closing a large file takes a while too. */
    MU_LIST_EACH (at, &run->ballots)
        mu_push_drop(&counted_at(at)->push);
    return status;
}

static void record_step(mu_run *run, mu_time now) {
    mu_tally *tally = &run->last_step;
    *tally = (mu_tally){.step = run->state.step};
    MU_LIST_EACH (at, &run->ballots) {
        const mu_pb_push_header *header = counted_at(at)->header;
        mu_tally_add(tally, header->samples, header->loss, header->metrics, header->n_metrics);
    }
    mu_trend_add(&run->trend, tally, now - run->round_began);
    mu_curve_add(&run->curve, tally);
    run->state.trainers = run->stepping_trainers;
    run->samples = run->state.samples;
    run->keeper.dirty = true;
    mu_step_info info = {.size = sizeof info,
                         .step = tally->step,
                         .pushes = tally->reports,
                         .samples = tally->samples,
                         .loss = mu_average_value(tally->loss),
                         .learning_rate = mu_schedule_rate(&run->settings, tally->step - 1)};
    mu_log_write(run->log, MU_LOG_DEBUG,
                 "run '%s' made step %" PRIu64 " from %" PRIu32 " pushes, with a loss of %g",
                 run->settings.name, info.step, info.pushes, info.loss);
    mu_run_tell_step(run, &info);
    if (run->settings.checkpoint_every && info.step % run->settings.checkpoint_every == 0)
        mu_keeper_ask(run);
}

static void on_stepped(mu_chore *chore, mu_status outcome) {
    mu_run *run = MU_OWNER(chore, mu_run, step);
    mu_time now = mu_now();
    mu_course_end_step(&run->course, !mu_failed(outcome), now);
    run->step_problem = mu_within(outcome, "step %" PRIu64 " was not made", run->course.step + 1);
    if (mu_failed(outcome))
        mu_log_write(run->log, MU_LOG_ERROR, "run '%s': %s", run->settings.name,
                     run->step_problem.message);
    else
        record_step(run, now);
    run->round_began = now;
    for (mu_list *link; (link = mu_list_pop(&run->ballots));)
        mu_counted_push_destroy(counted_at(link));
    mu_run_poke(run);
}

static void step_if_due(mu_run *run) {
    uint32_t trainers = mu_course_begin_step(&run->course, &run->ballots);
    if (trainers == 0)
        return;
    run->stepping_trainers = trainers;
    run->step = (mu_chore){.work = compute_step, .done = on_stepped};
    mu_runner_submit(run->compute, &run->step);
}

/* Trainers learn that a run is finished only after its last checkpoint, since they would not be
 * there to repeat steps that a crash then lost. */
static void save_last(mu_run *run, bool wanted) {
    mu_run_drop_queue(run);
    if (wanted && run->keeper.dirty && !run->last_asked) {
        run->last_asked = true;
        mu_keeper_ask(run);
    }
    mu_keeper_advance(run);
    run->course.finished |= run->course.ending && mu_keeper_is_idle(&run->keeper);
}

static void log_state(mu_run *run) {
    static const char *const words[] = {[MU_RUN_WAITING] = "is waiting",
                                        [MU_RUN_RUNNING] = "is running",
                                        [MU_RUN_PAUSED] = "is paused",
                                        [MU_RUN_FINISHED] = "has finished"};
    mu_run_state state = mu_course_state(&run->course);
    if (state == run->logged_state)
        return;
    run->logged_state = state;
    run->round_began = mu_now();
    if (state == MU_RUN_FAILED)
        mu_log_write(run->log, MU_LOG_ERROR, "%s", run->course.failure.message);
    else
        mu_log_write(run->log, MU_LOG_INFO, "run '%s' %s at step %" PRIu64, run->settings.name,
                     words[state], run->course.step);
}

static mu_time proceed(mu_run *run, mu_time now) {
    mu_course *course = &run->course;
    mu_seats_match(run);
    mu_crew_wake(&course->crew, run->next_death, now);
    run->next_death = mu_seats_expire(run, now);
    mu_time deadline = mu_course_advance(course, now);
    if (mu_failed(course->failure))
        mu_seats_end(run, mu_status_with_code(MU_FAILED_PRECONDITION, course->failure));
    if (!course->stepping && course->ending)
        save_last(run, true);
    else if (!course->stepping)
        mu_keeper_advance(run);
    log_state(run);
    /* Until its first weights are saved, a crash would have it ask a trainer for them again, so no
     * trainer may have moved on from them. */
    bool held = run->held || run->keeper.answered < run->keeper.first;
    /* Pulls go first, or the steps of an asynchronous run could starve them. */
    if (!held)
        mu_seats_assign(run);
    if (!held && run->readers == 0)
        step_if_due(run);
    return MU_MIN(run->next_death, deadline);
}

static mu_time close_down(mu_run *run, mu_time now) {
    mu_seats_end(run, run->closing);
    if (!run->course.stepping)
        save_last(run, run->listed);
    run->settled_down = !run->course.stepping && mu_keeper_is_idle(&run->keeper);
    return now + CLOSING_POLL;
}

void mu_run_settle(mu_run *run) {
    mu_timer_cancel(&run->timer);
    mu_time next = MU_NEVER;
    if (mu_failed(run->closing))
        next = close_down(run, mu_now());
    else if (run->listed)
        next = proceed(run, mu_now());
    /* Unless it has been poked meanwhile. */
    if (next != MU_NEVER && !mu_timer_is_set(&run->timer))
        mu_timer_set(run->runs->engine, &run->timer, next);
    mu_runs_announce(run->runs);
}
