/* Telling trainers what to do next, and handing them the weights. */
#include "client/training/layout_message.h"
#include "coordinator/training/config.h"
#include "coordinator/training/run.h"

enum {
    /* A version that is still being sent when the next step comes costs a copy of the weights. */
    MAX_VERSIONS_IN_TRANSIT = 4,
    /* Unanswered parts of pushes: for all trainers together, and for one. */
    SHARED_WINDOW = 32,
    WIDEST_WINDOW = 16,
};

static mu_seat *seat_at(const mu_list *link) {
    return MU_OWNER(link, mu_seat, link);
}

static uint32_t window_of(const mu_run *run) {
    uint32_t connected = mu_crew_count(&run->course.crew, mu_trainer_is_connected);
    return MU_MAX(1, MU_MIN(SHARED_WINDOW / MU_MAX(connected, 1), WIDEST_WINDOW));
}

static mu_status ask_for_weights(mu_run *run, mu_seat *seat) {
    MU_SCOPED(mu_messages_clear) mu_messages tensors = {0};
    MU_TRY(mu_layout_to_messages(&seat->offered, &tensors));
    run->donor = seat;
    seat->asking = false;
    seat->assign(seat,
                 &MU_PB(assignment, .send_weights = true, .n_tensors = tensors.count,
                        .tensors = tensors.items, .shard = seat->trainer->shard,
                        .window = WIDEST_WINDOW),
                 NULL);
    return MU_OK;
}

static mu_status find_donor(mu_run *run) {
    MU_LIST_EACH (at, &run->seats) {
        mu_seat *seat = seat_at(at);
        if (seat->asking && (seat->unnamed || seat->offered.count > 0) &&
            (!run->donor || run->donor == seat))
            return ask_for_weights(run, seat);
    }
    return MU_OK;
}

static bool can_send_another_version(const mu_run *run) {
    uint64_t versions[MAX_VERSIONS_IN_TRANSIT];
    size_t count = 0;
    MU_LIST_EACH (at, &run->seats) {
        uint64_t version = seat_at(at)->reading;
        size_t i = 0;
        while (i < count && versions[i] != version)
            i++;
        if (version && version != run->course.step + 1 && i == count)
            versions[count++] = version;
        if (count == MAX_VERSIONS_IN_TRANSIT)
            return false;
    }
    return true;
}

static bool is_wanted(const mu_run *run, const mu_seat *seat, mu_share share) {
    const mu_trainer_entry *trainer = seat->trainer;
    return seat->asking && (run->course.finished ||
                            (!trainer->paused && mu_course_wants(&run->course, trainer, share)));
}

static mu_status assign(mu_run *run, mu_seat *seat, mu_pb_assignment assignment) {
    mu_trainer_entry *trainer = seat->trainer;
    MU_SCOPED(mu_messages_clear) mu_messages tensors = {0};
    if (seat->lineage != assignment.lineage)
        MU_TRY(mu_layout_to_messages(&run->layout, &tensors));
    assignment.n_tensors = tensors.count;
    assignment.tensors = tensors.items;
    assignment.shard = trainer->shard;
    assignment.turn = run->course.turns[trainer->shard];
    assignment.batch_size = trainer->batch_size;
    assignment.accumulation = trainer->accumulation;
    assignment.evaluate = assignment.evaluate && trainer->evaluated <= assignment.step;
    trainer->given_weights = mu_now();
    seat->lineage = assignment.lineage;
    seat->asking = false;
    seat->assign(seat, &assignment, &run->state.weights);
    return MU_OK;
}

static mu_status assign_all(mu_run *run, mu_share share) {
    const mu_course *course = &run->course;
    uint64_t every = run->settings.evaluate_every;
    bool evaluate = every && course->step > 0 && (course->step % every == 0 || course->finished);
    MU_SCOPED(mu_messages_clear) mu_messages config = {0};
    MU_SCOPED(mu_messages_clear) mu_messages evaluation_config = {0};
    MU_TRY(mu_config_for_round(&run->settings, course->step + 1, &config));
    if (evaluate)
        MU_TRY(mu_config_for_round(&run->settings, course->step, &evaluation_config));
    mu_crew_plan_batches(&run->course.crew);
    uint32_t shards = mu_crew_shards(&course->crew);
    mu_pb_assignment common = MU_PB(
        assignment, .lineage = course->lineage, .step = course->step, .finished = course->finished,
        .evaluate = evaluate, .shards = MU_MAX(shards, course->needed),
        .learning_rate = mu_schedule_rate(&run->settings, course->step), .n_config = config.count,
        .config = config.items, .window = window_of(run),
        .n_evaluation_config = evaluation_config.count,
        .evaluation_config = evaluation_config.items);
    MU_LIST_EACH (at, &run->seats)
        if (is_wanted(run, seat_at(at), share))
            MU_TRY(assign(run, seat_at(at), common));
    return MU_OK;
}

static mu_status answer_those_who_ask(mu_run *run) {
    if (!mu_run_layout(run) && run->course.ending)
        return MU_ERROR(MU_FAILED_PRECONDITION, "run '%s' was finished before it had any weights",
                        run->settings.name);
    if (!mu_run_layout(run))
        return find_donor(run);
    mu_share share = mu_course_share(&run->course);
    MU_LIST_EACH (at, &run->seats)
        if (is_wanted(run, seat_at(at), share))
            return can_send_another_version(run) ? assign_all(run, share) : MU_OK;
    return MU_OK;
}

void mu_seats_assign(mu_run *run) {
    mu_status status = answer_those_who_ask(run);
    if (mu_failed(status))
        mu_seats_end(run, status);
}
