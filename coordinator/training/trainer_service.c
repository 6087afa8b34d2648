/* The RPCs of native trainers. */
#include "base/text.h"
#include "coordinator/training/delivery.h"
#include "coordinator/training/run.h"
#include "services.h"
#include "trust/key.h"

#define LONGEST_INTERVAL (2 * MU_SECOND)

/* One trainer's connection, for as long as its JoinRun lasts. */
typedef struct trainer_link {
    mu_seat seat;
    mu_list link;
    uint64_t key;
    mu_request *join, *pull;
    mu_delivery *push;
} trainer_link;

static void drop_pull(trainer_link *link, mu_status reason) {
    link->seat.asking = false;
    link->seat.reading = 0;
    if (link->seat.run)
        mu_run_poke(link->seat.run);
    if (link->pull)
        mu_request_abort(MU_TAKE(link->pull), reason);
}

static void end(mu_seat *seat, mu_status reason) {
    trainer_link *link = MU_OWNER(seat, trainer_link, seat);
    mu_delivery_abandon(&link->push, reason);
    drop_pull(link, reason);
    mu_request_fail(link->join, reason);
    mu_list_remove(&link->link);
    free(link);
}

static mu_status unseated(void) {
    return MU_ERROR(MU_UNAVAILABLE, "the trainer is not in a run; it must join again");
}

static void on_join_closed(void *context, mu_request *request) {
    (void)request;
    trainer_link *link = context;
    mu_seat_leave(&link->seat);
    end(&link->seat, unseated());
}

static void on_pull_closed(void *link, mu_request *request) {
    (void)request;
    drop_pull(link, MU_ERROR(MU_CANCELLED, "the pull was cancelled"));
}

static void on_pull_sent(void *context, mu_request *request) {
    trainer_link *link = context;
    mu_seat *seat = &link->seat;
    if (seat->reading && !mu_request_is_abandoned(request))
        mu_seat_note_traffic(seat, 0, mu_layout_bytes(mu_run_layout(seat->run)));
    seat->trainer->given_weights = mu_now();
    seat->reading = 0;
    mu_request_dismiss(MU_TAKE(link->pull));
    mu_run_poke(seat->run);
}

/* Every part is queued at once. The queue only shares the blobs, and that is the snapshot. */
static void assign(mu_seat *seat, const mu_pb_assignment *assignment, const mu_parts *weights) {
    trainer_link *link = MU_OWNER(seat, trainer_link, seat);
    mu_rpc_coordinator_pull_report(
        link->pull,
        &(mu_pull_reply){.assignment = assignment, .data = weights ? weights->blobs[0] : NULL});
    for (size_t part = 1; weights && part < weights->count; part++)
        mu_rpc_coordinator_pull_report(
            link->pull, &(mu_pull_reply){.part = part, .data = weights->blobs[part]});
    seat->reading = weights ? assignment->step + 1 : 0;
    mu_request_when_sent(link->pull, on_pull_sent, link);
}

static mu_status join_run(void *context, mu_request *request, const mu_pb_join_run_request *wish) {
    mu_runs *runs = context;
    const mu_identity *caller = mu_request_identity(request);
    mu_run *run = NULL;
    MU_TRY(mu_runs_check_serving(runs));
    MU_TRY(mu_runs_find(runs, caller, wish->run, &run));
    if (!wish->client)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a trainer needs a client number that is not 0");
    MU_SCOPED(mu_free_drop) trainer_link *link = NULL;
    MU_TRY(MU_NEW(link));
    *link = (trainer_link){.seat = {.assign = assign, .end = end}, .join = request};
    MU_TRY(mu_random_number(&link->key));
    MU_TRY(mu_seat_take(&link->seat, run, caller, wish));

    mu_time interval = MU_MIN(mu_span_of(run->settings.heartbeat_timeout) / MU_BEATS_PER_TIMEOUT,
                              LONGEST_INTERVAL);
    mu_rpc_coordinator_join_run_report(
        request, &MU_PB(join_run_reply, .seat = link->key, .id = link->seat.trainer->id,
                        .shard = link->seat.trainer->shard, .settings = run->wire_settings,
                        .heartbeat_ms = (uint32_t)(interval / MU_MILLISECOND)));
    mu_request_release_message(request);
    mu_list_append(&runs->links, &link->link);
    mu_request_watch(request, on_join_closed, MU_TAKE(link));
    return MU_OK;
}

/* Takes the call as a sign of life. */
static mu_status find_link(const mu_runs *runs, const mu_request *request, uint64_t key,
                           trainer_link **out) {
    MU_LIST_EACH (at, &runs->links) {
        *out = MU_OWNER(at, trainer_link, link);
        if ((*out)->key == key &&
            mu_text_equal((*out)->seat.trainer->identity, mu_request_identity(request)->id)) {
            mu_seat_note_traffic(&(*out)->seat, 0, 0);
            return mu_run_check_open((*out)->seat.run);
        }
    }
    return unseated();
}

static mu_status heartbeat(void *runs, mu_request *request,
                           const mu_pb_trainer_heartbeat_request *beat) {
    trainer_link *link = NULL;
    MU_TRY(find_link(runs, request, beat->seat, &link));
    mu_run *run = link->seat.run;
    mu_trainer_entry *trainer = link->seat.trainer;
    trainer->local_step = MU_MAX(trainer->local_step, beat->local_step);
    if (trainer->paused != (bool)beat->paused)
        mu_run_poke(run);
    trainer->paused = beat->paused;
    char awaited[512];
    mu_course_describe_wait(&run->course, awaited, sizeof awaited);
    mu_rpc_coordinator_trainer_heartbeat_reply(
        request,
        &MU_PB(trainer_heartbeat_reply, .state = (mu_pb_run_state)mu_course_state(&run->course),
               .step = run->course.step, .awaited = awaited));
    return MU_OK;
}

static mu_status pull(void *runs, mu_request *request, const mu_pb_pull_request *wish) {
    trainer_link *link = NULL;
    MU_TRY(find_link(runs, request, wish->seat, &link));
    drop_pull(link, MU_ERROR(MU_CANCELLED, "the trainer has begun another pull"));
    link->pull = request;
    link->seat.lineage = wish->lineage;
    mu_request_watch(request, on_pull_closed, link);
    mu_seat_ask(&link->seat);
    return MU_OK;
}

static mu_status push(void *runs, mu_request *request, const mu_push_request *part) {
    trainer_link *link = NULL;
    MU_TRY(find_link(runs, request, part->seat, &link));
    return mu_delivery_receive(&link->seat, &link->push, request, part);
}

static mu_status report_evaluation(void *runs, mu_request *request,
                                   const mu_pb_report_evaluation_request *report) {
    trainer_link *link = NULL;
    MU_TRY(find_link(runs, request, report->seat, &link));
    MU_TRY(mu_seat_report_evaluation(&link->seat, report));
    mu_rpc_coordinator_report_evaluation_reply(request, &MU_PB(report_evaluation_reply));
    return MU_OK;
}

void mu_trainers_serve(mu_server *server, mu_runs *runs) {
    mu_rpc_coordinator_join_run_serve(server, join_run, runs);
    mu_rpc_coordinator_trainer_heartbeat_serve(server, heartbeat, runs);
    mu_rpc_coordinator_pull_serve(server, pull, runs);
    mu_rpc_coordinator_push_stream_serve(server, push, runs);
    mu_rpc_coordinator_push_serve(server, push, runs);
    mu_rpc_coordinator_report_evaluation_serve(server, report_evaluation, runs);
}
