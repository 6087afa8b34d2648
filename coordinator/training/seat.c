#include <inttypes.h>

#include "base/text.h"
#include "client/training/layout_message.h"
#include "coordinator/training/run.h"

static mu_seat *seat_at(const mu_list *link) {
    return MU_OWNER(link, mu_seat, link);
}

static void vacate(mu_seat *seat) {
    mu_run *run = MU_TAKE(seat->run);
    if (run->donor == seat)
        run->donor = NULL;
    mu_list_remove(&seat->link);
    mu_layout_clear(&seat->offered);
    MU_TAKE(seat->trainer)->seat = NULL;
    mu_run_poke(run);
}

static void depart(mu_seat *seat, mu_trainer_state state) {
    mu_run *run = seat->run;
    mu_trainer_entry *trainer = seat->trainer;
    vacate(seat);
    mu_trainer_depart(trainer, state, mu_now());
    mu_log_write(run->log, state == MU_TRAINER_DEAD ? MU_LOG_WARNING : MU_LOG_INFO,
                 "trainer '%s' of run '%s' is %s", trainer->name, run->settings.name,
                 state == MU_TRAINER_DEAD ? "dead" : "disconnected");
    mu_run_tell_trainer(run, trainer);
}

void mu_seat_leave(mu_seat *seat) {
    if (seat->run)
        depart(seat, MU_TRAINER_DISCONNECTED);
}

static void expel(mu_seat *seat, mu_trainer_state state, mu_status reason) {
    depart(seat, state);
    seat->end(seat, reason);
}

void mu_seats_end(mu_run *run, mu_status reason) {
    while (!mu_list_is_empty(&run->seats))
        expel(seat_at(run->seats.next), MU_TRAINER_DISCONNECTED, reason);
}

mu_time mu_seats_expire(mu_run *run, mu_time now) {
    mu_time next = MU_NEVER;
    MU_LIST_EACH (at, &run->seats) {
        const mu_trainer_entry *trainer = seat_at(at)->trainer;
        mu_time death = mu_crew_death_of(&run->course.crew, trainer);
        if (death > now)
            next = MU_MIN(next, death);
        else
            expel(seat_at(at), MU_TRAINER_DEAD,
                  MU_ERROR(MU_UNAVAILABLE, "trainer '%s' was silent for %g s, and declared dead",
                           trainer->name, run->settings.heartbeat_timeout));
    }
    return next;
}

static mu_status match(const mu_run *run, const mu_layout *offered) {
    if (!mu_run_layout(run) || offered->count == 0)
        return MU_OK;
    return mu_within(mu_layout_match(&run->layout, offered, NULL),
                     "its model is not that of run '%s'", run->settings.name);
}

void mu_seats_match(mu_run *run) {
    if (!mu_run_layout(run))
        return;
    MU_LIST_EACH (at, &run->seats) {
        mu_seat *seat = seat_at(at);
        mu_status verdict = match(run, &seat->offered);
        mu_layout_clear(&seat->offered);
        if (mu_failed(verdict))
            expel(seat, MU_TRAINER_DISCONNECTED, mu_seat_refuse(seat, verdict));
    }
}

static mu_status read_offer(const mu_run *run, const mu_pb_join_run_request *wish, mu_layout *out) {
    if (wish->n_tensors == 0)
        return MU_OK;
    MU_SCOPED(mu_layout_clear) mu_layout given = {0};
    MU_TRY(mu_layout_from_messages(wish->tensors, wish->n_tensors, &given));
    if (mu_run_layout(run))
        return match(run, &given);
    MU_TRY(mu_run_check_fit(run, &given));
    return mu_layout_copy_for(&run->settings, &given, out);
}

static mu_status admit(mu_seat *seat, mu_run *run, const mu_identity *caller,
                       const mu_pb_join_run_request *wish) {
    MU_TRY(read_offer(run, wish, &seat->offered));
    return mu_crew_join(&run->course.crew, caller, wish, mu_now(), &seat->trainer);
}

/* Another process has taken its name, or the same has found its old connection dead. That is no
 * final word: a join that it gave up on may have been held up, and have overtaken its next. */
static void unseat(mu_seat *former, bool same_process) {
    const char *name = former->trainer->name;
    mu_status reason =
        same_process
            ? MU_ERROR(MU_UNAVAILABLE, "trainer '%s' has joined on another connection", name)
            : MU_ERROR(MU_FAILED_PRECONDITION, "another trainer has joined as '%s'", name);
    vacate(former);
    former->end(former, reason);
}

mu_status mu_seat_take(mu_seat *seat, mu_run *run, const mu_identity *caller,
                       const mu_pb_join_run_request *wish) {
    MU_TRY(mu_run_check_open(run));
    if (!run->listed)
        return MU_ERROR(MU_UNAVAILABLE, "run '%s' is still being made", run->settings.name);
    if (mu_failed(run->course.failure))
        return mu_status_with_code(MU_FAILED_PRECONDITION, run->course.failure);
    const mu_trainer_entry *known = mu_crew_find(&run->course.crew, caller->id, wish->name);
    bool same_process = known && known->client == wish->client;
    mu_status status = mu_within(admit(seat, run, caller, wish), "trainer '%.128s'", wish->name);
    if (mu_failed(status)) {
        mu_layout_clear(&seat->offered);
        mu_log_write(run->log, MU_LOG_WARNING, "run '%s' refused %s", run->settings.name,
                     status.message);
        return status;
    }
    mu_trainer_entry *trainer = seat->trainer;
    bool arrived = !trainer->seat;
    if (trainer->seat)
        unseat(trainer->seat, same_process);
    trainer->seat = seat;
    trainer->heartless = seat->heartless;
    seat->run = run;
    mu_list_append(&run->seats, &seat->link);
    mu_log_write(run->log, MU_LOG_INFO, "trainer '%s' has joined run '%s' with shard %" PRIu32,
                 trainer->name, run->settings.name, trainer->shard);
    if (arrived)
        mu_run_tell_trainer(run, trainer);
    mu_run_poke(run);
    return MU_OK;
}

void mu_seat_ask(mu_seat *seat) {
    seat->asking = true;
    if (seat->run->course.started)
        seat->trainer->state = MU_TRAINER_ACTIVE;
    mu_run_poke(seat->run);
}

void mu_seat_note_traffic(mu_seat *seat, uint64_t received, uint64_t sent) {
    mu_trainer_hear(seat->trainer, mu_now());
    seat->trainer->bytes_received += received;
    seat->trainer->bytes_sent += sent;
}

mu_status mu_seat_refuse(mu_seat *seat, mu_status cause) {
    mu_trainer_entry *trainer = seat->trainer;
    mu_status named = mu_within(cause, "trainer '%s'", trainer->name);
    trainer->refusals++;
    trainer->last_refusal = cause;
    /* Some pushes come late in any run on unequal machines. */
    mu_log_write(seat->run->log, cause.code == MU_ABORTED ? MU_LOG_DEBUG : MU_LOG_WARNING,
                 "run '%s' refused %s", seat->run->settings.name, named.message);
    if (seat->run->donor == seat) {
        seat->run->donor = NULL;
        mu_run_poke(seat->run);
    }
    return named;
}

static mu_status judged(mu_seat *seat, mu_status verdict) {
    return mu_failed(verdict) ? mu_seat_refuse(seat, verdict) : MU_OK;
}

static mu_status give_weights(mu_run *run, mu_layout *layout, mu_parts *weights) {
    if (mu_run_layout(run) || run->course.ending)
        return MU_ERROR(MU_ABORTED, "the run wants no first weights any more; pull again");
    mu_training_state state = {.weights = *weights};
    MU_TRY(mu_run_install(run, layout, &state, false));
    *weights = (mu_parts){0};
    run->keeper.first = mu_keeper_ask(run);
    return MU_OK;
}

mu_status mu_seat_give_weights(mu_seat *seat, mu_layout *layout, mu_parts *weights) {
    return judged(seat, give_weights(seat->run, layout, weights));
}

/* A trainer that is always late has the most need of its batches being planned again. */
static mu_status check_push(const mu_seat *seat, const mu_pb_push_header *header) {
    mu_status verdict = mu_course_check_push(&seat->run->course, seat->trainer, header);
    if (verdict.code == MU_ABORTED)
        mu_trainer_measure(seat->trainer, header, mu_now());
    return verdict;
}

mu_status mu_seat_open_push(mu_seat *seat, const mu_pb_push_header *header, mu_push **out) {
    mu_run *run = seat->run;
    MU_TRY(judged(seat, check_push(seat, header)));
    return judged(
        seat, mu_push_create(&run->layout, (mu_compression)header->compression, &run->room, out));
}

static mu_status count_push(mu_seat *seat, uint64_t id, const mu_pb_push_header *header,
                            mu_push *whole) {
    MU_SCOPED(mu_push_drop) mu_push *push = whole;
    MU_SCOPED(mu_counted_push_drop) mu_counted_push *counted = NULL;
    MU_TRY(check_push(seat, header));
    MU_TRY(MU_NEW(counted));
    MU_TRY(MU_PB_CLONE(counted->header, header));
    counted->push = MU_TAKE(push);
    counted->ballot.shard = seat->trainer->shard;
    mu_course_enqueue(&seat->run->course, &MU_TAKE(counted)->ballot);
    mu_trainer_count_push(seat->trainer, id, header, mu_now());
    mu_run_poke(seat->run);
    return MU_OK;
}

mu_status mu_seat_count_push(mu_seat *seat, uint64_t id, const mu_pb_push_header *header,
                             mu_push *push) {
    return judged(seat, count_push(seat, id, header, push));
}
