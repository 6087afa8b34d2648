#include "coordinator/training/course.h"

#include <inttypes.h>

#include "base/backoff.h"
#include "base/text.h"
#include "coordinator/training/step.h"
#include "coordinator/training/tally.h"

enum {
    NAMED_ABSENTEES = 4
};

static void restart_clock(mu_course *course, mu_time now) {
    const mu_run_settings *settings = course->settings;
    course->overdue = false;
    if (course->regroup)
        course->deadline = now + mu_span_of(settings->heartbeat_timeout) + MU_BACKOFF_LONGEST;
    else
        course->deadline =
            now + mu_span_of(course->started ? settings->round_timeout : settings->start_timeout);
}

void mu_course_init(mu_course *course, const mu_run_settings *settings, mu_time now) {
    *course = (mu_course){.settings = settings,
                          .crew.settings = settings,
                          .needed = settings->min_workers,
                          .released = !settings->manual_start};
    mu_list_init(&course->queue);
    restart_clock(course, now);
}

void mu_course_begin(mu_course *course, uint64_t lineage, uint64_t step, uint32_t trainers,
                     mu_time now) {
    course->lineage = lineage;
    course->step = step;
    course->ending = course->finished = false;
    course->failure = MU_OK;
    /* If no admin has started it yet, those were the trainers of the run that it came from. */
    if (!course->started && course->released)
        course->regroup = trainers;
    for (size_t i = 0; i < course->crew.count; i++)
        course->crew.trainers[i]->evaluated = 0;
    restart_clock(course, now);
}

static mu_status check_open(const mu_course *course) {
    if (course->ending)
        return MU_ERROR(MU_FAILED_PRECONDITION, "run '%s' has finished", course->settings->name);
    /* Running out of time is the only failure that another try can mend. */
    return course->failure.code == MU_DEADLINE_EXCEEDED ? MU_OK : course->failure;
}

mu_status mu_course_resume(mu_course *course, mu_time now) {
    MU_TRY(check_open(course));
    if (course->paused || mu_failed(course->failure))
        restart_clock(course, now);
    course->paused = false;
    course->failure = MU_OK;
    return MU_OK;
}

void mu_course_release(mu_course *course, uint32_t trainers) {
    course->needed = MU_MIN(course->needed, trainers);
    course->released = true;
}

mu_status mu_course_start(mu_course *course, mu_time now) {
    MU_TRY(mu_course_resume(course, now));
    mu_course_release(course, MU_MAX(mu_crew_count(&course->crew, mu_trainer_is_connected), 1));
    course->regroup = MU_MIN(course->regroup, course->needed);
    return MU_OK;
}

mu_status mu_course_pause(mu_course *course, mu_time now) {
    MU_TRY(mu_course_resume(course, now));
    course->paused = true;
    return MU_OK;
}

mu_status mu_course_finish(mu_course *course, mu_time now) {
    if (!course->ending)
        MU_TRY(mu_course_resume(course, now));
    course->ending = true;
    return MU_OK;
}

static uint32_t trainers_to_start(const mu_course *course) {
    return course->regroup ? course->regroup : course->needed;
}

static void start(mu_course *course, mu_time now) {
    course->started = true;
    course->regroup = 0;
    for (size_t i = 0; i < course->crew.count; i++)
        if (course->crew.trainers[i]->state == MU_TRAINER_PENDING)
            course->crew.trainers[i]->state = MU_TRAINER_ACTIVE;
    restart_clock(course, now);
}

static mu_time await_start(mu_course *course, mu_time now) {
    bool gathered =
        mu_crew_count(&course->crew, mu_trainer_is_connected) >= trainers_to_start(course);
    if (course->ready)
        restart_clock(course, now);
    course->ready = course->lineage && gathered;
    bool late = now >= course->deadline;
    if (course->lineage && course->released && (gathered || (course->regroup && late))) {
        start(course, now);
    } else if (course->ready) {
        return MU_NEVER;
    } else if (late) {
        char awaited[256];
        mu_course_describe_wait(course, awaited, sizeof awaited);
        course->failure =
            MU_ERROR(MU_DEADLINE_EXCEEDED, "run '%s' waited %g s in vain for %s",
                     course->settings->name, course->settings->start_timeout, awaited);
        return MU_NEVER;
    }
    return course->deadline;
}

mu_time mu_course_advance(mu_course *course, mu_time now) {
    uint64_t total = course->settings->total_steps;
    course->ending |= total && course->step >= total;
    if (course->ending || course->paused || mu_failed(course->failure))
        return MU_NEVER;
    if (!course->started)
        return await_start(course, now);
    course->overdue = now >= course->deadline;
    return course->overdue ? MU_NEVER : course->deadline;
}

mu_run_state mu_course_state(const mu_course *course) {
    if (course->finished)
        return MU_RUN_FINISHED;
    if (mu_failed(course->failure))
        return MU_RUN_FAILED;
    if (course->paused)
        return MU_RUN_PAUSED;
    return course->started ? MU_RUN_RUNNING : MU_RUN_WAITING;
}

mu_trainer_state mu_course_trainer_state(const mu_course *course, const mu_trainer_entry *trainer) {
    bool paused = trainer->paused || mu_course_state(course) == MU_RUN_PAUSED;
    return paused && mu_trainer_is_connected(trainer) ? MU_TRAINER_PAUSED : trainer->state;
}

static uint32_t quorum_of(const mu_course *course) {
    const mu_run_settings *settings = course->settings;
    if (settings->quorum)
        return settings->quorum;
    return settings->pushes_per_step ? MU_MIN(course->needed, settings->pushes_per_step)
                                     : course->needed;
}

/* The shard after those of the `count` lowest working trainers. */
static uint32_t shard_after(const mu_crew *crew, uint32_t count) {
    bool working[MU_MAX_TRAINERS] = {0};
    for (size_t i = 0; i < crew->count; i++)
        working[crew->trainers[i]->shard] |= mu_trainer_is_working(crew->trainers[i]);
    uint32_t shard = 0;
    while (count > 0 && shard < MU_MAX_TRAINERS)
        count -= working[shard++];
    return shard;
}

/* The shares of a synchronous step add up to its pushes, so that no order of arrival picks them;
 * but trainers beyond that number race. Room is left for those that a quorum lacks. */
static mu_share usual_share(const mu_course *course) {
    uint32_t pushes = course->settings->pushes_per_step;
    uint32_t trainers =
        MU_MAX(mu_crew_count(&course->crew, mu_trainer_is_working), quorum_of(course));
    if (pushes <= trainers)
        return (mu_share){1, 0};
    if (course->settings->asynchronous)
        return (mu_share){(uint32_t)mu_divide_up(pushes, trainers), 0};
    return (mu_share){pushes / trainers, shard_after(&course->crew, pushes % trainers)};
}

bool mu_course_wants(const mu_course *course, const mu_trainer_entry *trainer, mu_share share) {
    return course->turns[trainer->shard] < share.each + (trainer->shard < share.one_more_below);
}

static bool is_awaited(const mu_course *course, const mu_trainer_entry *trainer, mu_share share) {
    return mu_trainer_is_working(trainer) && mu_course_wants(course, trainer, share);
}

static uint32_t count_awaited(const mu_course *course) {
    mu_share share = usual_share(course);
    uint32_t count = 0;
    for (size_t i = 0; i < course->crew.count; i++)
        count += is_awaited(course, course->crew.trainers[i], share);
    return count;
}

static bool is_between_steps(const mu_course *course) {
    return mu_course_state(course) == MU_RUN_RUNNING && !course->ending && !course->stepping;
}

static bool is_full(const mu_course *course) {
    return course->settings->pushes_per_step && course->queued >= course->settings->pushes_per_step;
}

static bool is_due(const mu_course *course) {
    return is_full(course) || (course->queued_shards >= quorum_of(course) &&
                               (course->overdue || count_awaited(course) == 0));
}

mu_share mu_course_share(const mu_course *course) {
    if (!is_between_steps(course) || (!course->settings->asynchronous && is_due(course)))
        return (mu_share){0};
    return usual_share(course);
}

static void describe_round(const mu_course *course, char *out, size_t size) {
    mu_share share = usual_share(course);
    uint32_t awaited = 0;
    uint32_t reachable = course->queued_shards;
    for (size_t i = 0; i < course->crew.count; i++) {
        const mu_trainer_entry *trainer = course->crew.trainers[i];
        if (!is_awaited(course, trainer, share))
            continue;
        reachable += course->turns[trainer->shard] == 0;
        if (++awaited <= NAMED_ABSENTEES)
            mu_text_append(out, size, "%s'%.48s'", awaited == 1 ? "a push from " : ", ",
                           trainer->name);
    }
    if (awaited > NAMED_ABSENTEES)
        mu_text_append(out, size, " and %" PRIu32 " more", awaited - NAMED_ABSENTEES);
    uint32_t quorum = quorum_of(course);
    if (reachable < quorum)
        mu_text_append(out, size, "%s%" PRIu32 " more trainer%s for a quorum of %" PRIu32,
                       awaited ? ", and " : "", quorum - reachable,
                       quorum - reachable > 1 ? "s" : "", quorum);
}

void mu_course_describe_wait(const mu_course *course, char *out, size_t size) {
    uint32_t connected = mu_crew_count(&course->crew, mu_trainer_is_connected);
    uint32_t wanted = trainers_to_start(course);
    *out = '\0';
    if (course->finished || course->stepping || mu_failed(course->failure))
        return;
    if (course->ending)
        mu_text_append(out, size, "its last checkpoint");
    else if (course->paused)
        mu_text_append(out, size, "an admin to resume it");
    else if (course->started)
        describe_round(course, out, size);
    else if (connected == 0 && wanted == 1)
        mu_text_append(out, size, "a trainer");
    else if (connected < wanted)
        mu_text_append(out, size, "%" PRIu32 " more of the %" PRIu32 " trainers that it %s",
                       wanted - connected, wanted, course->regroup ? "had" : "needs");
    else
        mu_text_append(out, size, course->lineage ? "an admin to start it" : "a trainer's weights");
    mu_text_clean(out); /* a name may have been cut inside a character */
}

static mu_status check_header(const mu_course *course, const mu_pb_push_header *header) {
    bool deltas = course->settings->deltas;
    MU_TRY(mu_tally_check("push", header->samples, header->n_metrics));
    if ((bool)header->delta != deltas)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it pushed %s to a run on %s",
                        deltas ? "gradients" : "a delta", deltas ? "deltas" : "gradients");
    return MU_OK;
}

static uint64_t most_staleness(const mu_course *course) {
    const mu_run_settings *settings = course->settings;
    if (!settings->asynchronous || settings->max_staleness)
        return settings->max_staleness;
    return 2 * (uint64_t)MU_MAX(mu_crew_count(&course->crew, mu_trainer_is_working), 1);
}

mu_status mu_course_check_push(const mu_course *course, const mu_trainer_entry *trainer,
                               const mu_pb_push_header *header) {
    const mu_run_settings *settings = course->settings;
    MU_TRY(check_header(course, header));
    if (!course->lineage || header->lineage != course->lineage)
        return MU_ERROR(MU_ABORTED, "its push is not based on the run's weights, which may have "
                                    "gone back to a checkpoint; pull again");
    if (header->base_step > course->step)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "its push is based on step %" PRIu64 ", and the run is at %" PRIu64,
                        header->base_step, course->step);
    /* Staleness is as of the step that the push would go into. */
    uint64_t target = course->step + course->stepping;
    if (settings->pushes_per_step)
        target += course->queued / settings->pushes_per_step;
    if (course->ending || (settings->total_steps && target >= settings->total_steps))
        return MU_ERROR(MU_ABORTED, "its push came after those of the run's last step");
    if (target - header->base_step > most_staleness(course))
        return MU_ERROR(MU_ABORTED,
                        "its push is stale: it is based on step %" PRIu64
                        ", the run has moved on to "
                        "%" PRIu64 ", and it allows a gap of %" PRIu64,
                        header->base_step, target, most_staleness(course));
    if (course->queued >= MU_MAX_STEP_PUSHES ||
        (!settings->pushes_per_step && course->turns[trainer->shard] > 0))
        return MU_ERROR(MU_ABORTED, "the next step wants no further push from shard %" PRIu32,
                        trainer->shard);
    return MU_OK;
}

void mu_course_enqueue(mu_course *course, mu_ballot *ballot) {
    mu_list_append(&course->queue, &ballot->link);
    course->queued++;
    course->queued_shards += course->turns[ballot->shard]++ == 0;
}

mu_ballot *mu_course_dequeue(mu_course *course) {
    mu_list *link = mu_list_pop(&course->queue);
    if (!link)
        return NULL;
    mu_ballot *ballot = MU_OWNER(link, mu_ballot, link);
    course->queued--;
    course->queued_shards -= --course->turns[ballot->shard] == 0;
    return ballot;
}

static void insert_by_shard(mu_list *ballots, mu_ballot *ballot) {
    mu_list *before = ballots->previous;
    while (before != ballots && MU_OWNER(before, mu_ballot, link)->shard > ballot->shard)
        before = before->previous;
    mu_list_insert_after(before, &ballot->link);
}

uint32_t mu_course_begin_step(mu_course *course, mu_list *out) {
    if (!is_between_steps(course) || !is_due(course))
        return 0;
    uint32_t trainers =
        MU_MAX(mu_crew_count(&course->crew, mu_trainer_is_working), course->queued_shards);
    for (uint32_t left = is_full(course) ? course->settings->pushes_per_step : course->queued;
         left > 0; left--)
        insert_by_shard(out, mu_course_dequeue(course));
    course->stepping = true;
    return trainers;
}

void mu_course_end_step(mu_course *course, bool made, mu_time now) {
    course->stepping = false;
    course->step += made;
    course->paused |= !made;
    restart_clock(course, now);
}
