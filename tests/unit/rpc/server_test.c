/* A real server and its callers, over TLS on loopback, all on one engine. */
#include "support/testing.h"

#include <string.h>

#include "base/text.h"
#include "services.h"
#include "support/realm.h"

#define SOON (mu_now() + 20 * MU_SECOND)

enum {
    MAX_HELD = 256
};

static const mu_service service = {"muster.v1.Worker",
                                   (const mu_method *const[]){&mu_rpc_worker_ping,
                                                              &mu_rpc_worker_exec,
                                                              &mu_rpc_worker_exec_stream},
                                   3};

/* The server holds each Exec until the test answers it. */
typedef struct rig {
    realm trust;
    mu_credentials worker, client;
    mu_engine *engine;
    mu_server *server;
    mu_address_text address;
    mu_channel *channel;
    mu_request *held[MAX_HELD];
    size_t held_count, abandoned, reply_bytes, sent;
    uint64_t replies[MAX_HELD];
    size_t reply_count;
    bool ended;
    mu_status outcome;
} rig;

static mu_status ping(void *context, mu_request *request, const mu_pb_ping_request *message) {
    (void)context, (void)message;
    mu_rpc_worker_ping_reply(request, &MU_PB(ping_reply));
    return MU_OK;
}

static void give_up(void *context, mu_request *request) {
    ((rig *)context)->abandoned++;
    assert_true(mu_request_is_abandoned(request));
    mu_request_fail(request, MU_ERROR(MU_CANCELLED, "gone"));
}

static mu_status hold(void *context, mu_request *request, const mu_exec_request *message) {
    rig *test = context;
    if (message->layer != 0)
        return MU_ERROR(MU_UNAVAILABLE, "no layer %u", message->layer);
    test->held[test->held_count++] = request;
    mu_request_reserve(request, test->reply_bytes);
    mu_request_watch(request, give_up, test);
    return MU_OK;
}

static void receive(void *context, mu_status status, const mu_exec_reply *reply) {
    rig *test = context;
    test->ended = !reply;
    test->outcome = status;
    if (reply)
        test->replies[test->reply_count++] = reply->id;
}

static mu_server_options options_for(const rig *test, uint16_t port) {
    return (mu_server_options){.services = {&service},
                               .listen = {"127.0.0.1", port},
                               .credentials = &test->worker,
                               .gate = test->trust.gate};
}

static void rig_start(void **state, rig *test) {
    test->trust = realm_open(state, "trust");
    test->worker = realm_certificate(&test->trust, "w-1", MU_PB_ROLE_WORKER);
    test->client = realm_certificate(&test->trust, "c-1", MU_PB_ROLE_CLIENT);
    assert_ok(mu_engine_create(&test->engine));
    mu_server_options options = options_for(test, 0);
    assert_ok(mu_server_create(test->engine, &options, &test->server));
    mu_rpc_worker_ping_serve(test->server, ping, test);
    mu_rpc_worker_exec_serve(test->server, hold, test);
    mu_rpc_worker_exec_stream_serve(test->server, hold, test);
    assert_ok(mu_server_start(test->server));
    test->address = mu_address_format(&(mu_address){"127.0.0.1", mu_server_port(test->server)});
    assert_ok(
        mu_channel_open(test->engine, &test->client, "w-1", test->address.text, &test->channel));
}

static void rig_stop(rig *test) {
    mu_channel_close(test->channel);
    mu_server_destroy(test->server);
    mu_engine_destroy(test->engine);
    mu_credentials_clear(&test->worker);
    mu_credentials_clear(&test->client);
    realm_close(&test->trust);
}

#define RIG(name)                       \
    MU_SCOPED(rig_stop) rig name = {0}; \
    rig_start(state, &(name))

#define STEP_UNTIL(test, condition)                                                          \
    for (mu_time give_up_at = SOON; !(condition); mu_engine_step((test).engine, give_up_at)) \
    assert_true(mu_now() < give_up_at)

static mu_status ping_as(const rig *test, const mu_credentials *credentials,
                         const char *worker_id) {
    MU_SCOPED(mu_channel_drop) mu_channel *channel = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_ping_reply *reply = NULL;
    MU_TRY(mu_channel_open(test->engine, credentials, worker_id, test->address.text, &channel));
    return mu_rpc_worker_ping_wait(channel, &MU_PB(ping_request), SOON, &reply);
}

static mu_call *open_stream(rig *test, size_t requests) {
    mu_call *call = NULL;
    assert_ok(mu_rpc_worker_exec_stream_start(test->channel, MU_NEVER, receive, test, &call));
    for (size_t i = 0; i < requests; i++)
        assert_ok(mu_rpc_worker_exec_stream_send(call, &(mu_exec_request){.id = i}));
    return call;
}

static void answer(rig *test, size_t index) {
    mu_rpc_worker_exec_stream_reply(test->held[index], &(mu_exec_reply){.id = index});
}

TEST(a_caller_needs_a_certificate_or_a_token_with_the_right_role) {
    RIG(test);
    MU_SCOPED(mu_credentials_clear)
    mu_credentials token = realm_token(&test.trust, "t-1", MU_PB_ROLE_CLIENT);
    assert_ok(ping_as(&test, &test.client, "w-1"));
    assert_ok(ping_as(&test, &token, "w-1"));
    assert_fails(ping_as(&test, &test.worker, "w-1"), MU_PERMISSION_DENIED,
                 "w-1 has the role worker");
    assert_fails(ping_as(&test, &(mu_credentials){.ca = token.ca}, "w-1"), MU_UNAUTHENTICATED,
                 "no identity");
}

TEST(a_server_must_be_the_member_that_was_dialled) {
    RIG(test);
    MU_SCOPED(realm_close) realm other = realm_open(state, "other");
    MU_SCOPED(mu_credentials_clear)
    mu_credentials stranger = realm_token(&other, "t-1", MU_PB_ROLE_ADMIN);
    assert_fails(ping_as(&test, &test.client, "w-2"), MU_UNAVAILABLE, "another member answers");
    assert_fails(ping_as(&test, &test.client, NULL), MU_UNAVAILABLE, "another member answers");
    assert_fails(ping_as(&test, &stranger, "w-1"), MU_UNAUTHENTICATED, "another cluster");
}

TEST(a_handlers_failure_reaches_the_caller_word_for_word) {
    RIG(test);
    mu_exec_reply *reply = NULL;
    mu_status status =
        mu_rpc_worker_exec_wait(test.channel, &(mu_exec_request){.layer = 3}, SOON, &reply);
    assert_int_equal(status.code, MU_UNAVAILABLE);
    assert_string_equal(status.message, "no layer 3");
}

TEST(a_deadline_ends_the_call_on_both_sides) {
    RIG(test);
    mu_exec_reply *reply = NULL;
    assert_fails(mu_rpc_worker_exec_wait(test.channel, &(mu_exec_request){0},
                                         mu_now() + MU_SECOND / 2, &reply),
                 MU_DEADLINE_EXCEEDED, "worker w-1 at 127.0.0.1");
    STEP_UNTIL(test, test.abandoned == test.held_count);
}

TEST(a_stream_carries_answers_in_the_order_given_and_then_ends) {
    RIG(test);
    mu_call_finish_sending(open_stream(&test, 3));
    STEP_UNTIL(test, test.held_count == 3);
    answer(&test, 2);
    answer(&test, 0);
    answer(&test, 1);
    STEP_UNTIL(test, test.ended);
    assert_ok(test.outcome);
    const uint64_t expected[] = {2, 0, 1};
    assert_int_equal(test.reply_count, 3);
    assert_memory_equal(test.replies, expected, sizeof expected);
}

static void keep_to_tls(rig *test) {
    mu_channel_target target = {.tls_only = true};
    MU_SET_TEXT(target.name, mu_worker_name("w-1").text);
    mu_address address = {"127.0.0.1", mu_server_port(test->server)};
    mu_channel_close(test->channel);
    assert_ok(mu_channel_open_to(test->engine, &test->client, &target, &address, &test->channel));
}

static mu_call *take_turns(rig *test, size_t count) {
    mu_call *call = open_stream(test, 0);
    mu_call_take_turns(call);
    for (size_t turn = 0; turn < count; turn++) {
        assert_ok(mu_rpc_worker_exec_stream_send(call, &(mu_exec_request){.id = turn}));
        STEP_UNTIL(*test, test->held_count == turn + 1);
        answer(test, turn);
        STEP_UNTIL(*test, test->reply_count == turn + 1);
    }
    return call;
}

TEST(a_stream_that_takes_turns_hears_each_reply_and_then_a_failure) {
    RIG(test);
    mu_call_abandon(take_turns(&test, 3));
    test.held_count = test.reply_count = 0;
    keep_to_tls(&test);
    mu_call *call = take_turns(&test, 3);
    assert_ok(mu_rpc_worker_exec_stream_send(call, &(mu_exec_request){.layer = 9}));
    STEP_UNTIL(test, test.ended);
    assert_fails(test.outcome, MU_UNAVAILABLE, "no layer 9");
}

TEST(a_stream_that_takes_turns_can_be_abandoned_between_turns_or_in_one) {
    RIG(test);
    keep_to_tls(&test);
    mu_call_abandon(take_turns(&test, 2));
    test.held_count = test.reply_count = 0;
    mu_call *call = take_turns(&test, 2);
    assert_ok(mu_rpc_worker_exec_stream_send(call, &(mu_exec_request){0}));
    STEP_UNTIL(test, test.held_count == 3);
    mu_call_abandon(call);
    STEP_UNTIL(test, test.abandoned == 1);
    assert_false(test.ended);
}

TEST(abandoning_a_call_tells_the_server_and_silences_the_receiver) {
    RIG(test);
    mu_call *call = open_stream(&test, 5);
    STEP_UNTIL(test, test.held_count == 5);
    mu_call_abandon(call);
    STEP_UNTIL(test, test.abandoned == 5);
    assert_false(test.ended);
}

TEST(a_stream_is_read_only_as_fast_as_it_is_answered) {
    RIG(test);
    open_stream(&test, 200);
    STEP_UNTIL(test, test.held_count == 64);
    for (int i = 0; i < 3; i++)
        assert_ok(ping_as(&test, &test.client, "w-1"));
    assert_int_equal(test.held_count, 64);
    for (size_t i = 0; i < 200; i++) {
        STEP_UNTIL(test, test.held_count > i);
        answer(&test, i);
    }
    STEP_UNTIL(test, test.reply_count == 200);
}

TEST(large_replies_close_the_window_before_they_exist) {
    const size_t window = 64 * MU_MIB;
    RIG(test);
    test.reply_bytes = window - MU_KIB;
    open_stream(&test, 10);
    STEP_UNTIL(test, test.held_count == 1);
    test.reply_bytes = MU_KIB;
    STEP_UNTIL(test, test.held_count == 2);
    assert_ok(ping_as(&test, &test.client, "w-1"));
    assert_int_equal(test.held_count, 2);
    answer(&test, 0);
    STEP_UNTIL(test, test.held_count >= 3);
}

TEST(a_caller_with_no_identity_may_send_only_a_little) {
    RIG(test);
    char name[2000] = "";
    memset(name, 'x', sizeof name - 1);
    mu_pb_health_check_response *reply = NULL;
    assert_fails(mu_rpc_health_v1_health_check_wait(
                     test.channel, &MU_PB(health_check_request, .service = name), SOON, &reply),
                 MU_RESOURCE_EXHAUSTED, "at most 1.00 KiB");
}

TEST(a_revocation_closes_an_open_stream) {
    RIG(test);
    open_stream(&test, 1);
    STEP_UNTIL(test, test.held_count == 1);
    assert_ok(mu_gate_revoke(test.trust.gate, "c-1"));
    STEP_UNTIL(test, test.ended && test.abandoned == 1);
    assert_fails(test.outcome, MU_UNAUTHENTICATED, "c-1 was revoked");
}

static void note_sent(void *context, mu_request *request) {
    ((rig *)context)->sent++;
    mu_request_dismiss(request);
}

TEST(a_handler_learns_when_its_reports_have_been_sent) {
    RIG(test);
    open_stream(&test, 2);
    STEP_UNTIL(test, test.held_count == 2);
    mu_request_when_sent(test.held[0], note_sent, &test);
    assert_int_equal(test.sent, 0);
    STEP_UNTIL(test, test.sent == 1);

    for (size_t i = 0; i < 50; i++)
        mu_rpc_worker_exec_stream_report(test.held[1], &(mu_exec_reply){.id = i});
    mu_request_when_sent(test.held[1], note_sent, &test);
    STEP_UNTIL(test, test.sent == 2 && test.reply_count == 50);
}

/* A caller on an engine that is stepped no more reads nothing, so what it is sent piles up. */
typedef struct deaf_caller {
    mu_engine *engine;
    mu_channel *channel;
    mu_call *call;
} deaf_caller;

static void deaf_caller_clear(deaf_caller *deaf) {
    mu_channel_close(deaf->channel);
    mu_engine_destroy(deaf->engine);
}

#define STEP_BOTH_UNTIL(test, deaf, condition)              \
    for (mu_time give_up_at = SOON; !(condition);           \
         mu_engine_step_both((test).engine, (deaf).engine)) \
    assert_true(mu_now() < give_up_at)

static void report_zeros(mu_request *request, size_t count, size_t bytes_each) {
    MU_SCOPED(mu_blob_drop) mu_blob *rows = NULL;
    assert_ok(mu_blob_create(bytes_each, &rows));
    memset(rows->data, 0, rows->size);
    for (size_t i = 0; i < count; i++)
        mu_rpc_worker_exec_stream_report(request, &(mu_exec_reply){.output.data = rows});
}

static deaf_caller flood_deaf_caller(rig *test) {
    deaf_caller deaf = {0};
    assert_ok(mu_engine_create(&deaf.engine));
    assert_ok(
        mu_channel_open(deaf.engine, &test->client, "w-1", test->address.text, &deaf.channel));
    assert_ok(mu_rpc_worker_exec_stream_start(deaf.channel, MU_NEVER, receive, test, &deaf.call));
    for (int i = 0; i < 2; i++)
        assert_ok(mu_rpc_worker_exec_stream_send(deaf.call, &(mu_exec_request){0}));
    STEP_BOTH_UNTIL(*test, deaf, test->held_count >= 2);
    report_zeros(test->held[0], 64, 4 * MU_MIB);
    mu_request_when_sent(test->held[0], note_sent, test);
    assert_ok(ping_as(test, &test->client, "w-1"));
    assert_int_equal(test->sent, 0);
    return deaf;
}

TEST(a_wait_for_sending_ends_when_the_caller_leaves) {
    RIG(test);
    MU_SCOPED(deaf_caller_clear) deaf_caller deaf = flood_deaf_caller(&test);
    mu_call_abandon(deaf.call);
    STEP_BOTH_UNTIL(test, deaf, test.sent + test.abandoned >= 2);
    assert_int_equal(test.sent, 1);
}

TEST(aborting_closes_a_call_whose_caller_has_stopped_reading) {
    RIG(test);
    MU_SCOPED(deaf_caller_clear) deaf_caller deaf = flood_deaf_caller(&test);
    mu_request_abort(test.held[0], MU_ERROR(MU_UNAVAILABLE, "too slow"));
    STEP_UNTIL(test, test.abandoned == 1);
    assert_int_equal(test.sent, 0);
    mu_call_abandon(deaf.call);
}

TEST(requests_wait_while_their_caller_has_too_much_unread) {
    RIG(test);
    MU_SCOPED(deaf_caller_clear) deaf_caller deaf = flood_deaf_caller(&test);
    report_zeros(test.held[1], 256, MU_MIB);
    answer(&test, 1);

    mu_call *given_up = open_stream(&test, 1);
    open_stream(&test, 2);
    for (int i = 0; i < 3; i++)
        assert_ok(ping_as(&test, &test.client, "w-1"));
    mu_call_abandon(given_up);
    assert_ok(ping_as(&test, &test.client, "w-1"));
    assert_int_equal(test.held_count, 2);
    mu_request_abort(test.held[0], MU_ERROR(MU_UNAVAILABLE, "too slow"));
    STEP_UNTIL(test, test.held_count - test.abandoned == 4);
    mu_call_abandon(deaf.call);
}

TEST(aborting_tells_the_caller_why) {
    RIG(test);
    open_stream(&test, 1);
    STEP_UNTIL(test, test.held_count == 1);
    mu_request_abort(test.held[0], MU_ERROR(MU_NOT_FOUND, "the run was deleted"));
    STEP_UNTIL(test, test.ended);
    assert_fails(test.outcome, MU_NOT_FOUND, "the run was deleted");
}

typedef struct late_answer {
    mu_timer timer;
    rig *test;
} late_answer;

static void answer_late(mu_timer *timer) {
    answer(MU_OWNER(timer, late_answer, timer)->test, 0);
}

TEST(closing_waits_for_the_answers_in_hand) {
    RIG(test);
    open_stream(&test, 1);
    STEP_UNTIL(test, test.held_count == 1);
    late_answer late = {.timer.fire = answer_late, .test = &test};
    mu_timer_set(test.engine, &late.timer, mu_now() + 20 * MU_MILLISECOND);
    mu_server_close(test.server, SOON);
    STEP_UNTIL(test, test.ended);
    assert_int_equal(test.reply_count, 1);
}

TEST(a_port_in_use_and_a_missing_handler_are_reported) {
    RIG(test);
    MU_SCOPED(mu_server_drop) mu_server *second = NULL;
    mu_server_options options = options_for(&test, mu_server_port(test.server));
    assert_fails(mu_server_create(test.engine, &options, &second), MU_ALREADY_EXISTS, "in use");
    options.listen.port = 0;
    assert_ok(mu_server_create(test.engine, &options, &second));
    assert_fails(mu_server_start(second), MU_INTERNAL, "/muster.v1.Worker/Ping has no handler");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(a_caller_needs_a_certificate_or_a_token_with_the_right_role),
        folder_test(a_server_must_be_the_member_that_was_dialled),
        folder_test(a_handlers_failure_reaches_the_caller_word_for_word),
        folder_test(a_deadline_ends_the_call_on_both_sides),
        folder_test(a_stream_carries_answers_in_the_order_given_and_then_ends),
        folder_test(a_stream_that_takes_turns_hears_each_reply_and_then_a_failure),
        folder_test(a_stream_that_takes_turns_can_be_abandoned_between_turns_or_in_one),
        folder_test(abandoning_a_call_tells_the_server_and_silences_the_receiver),
        folder_test(a_stream_is_read_only_as_fast_as_it_is_answered),
        folder_test(large_replies_close_the_window_before_they_exist),
        folder_test(a_caller_with_no_identity_may_send_only_a_little),
        folder_test(a_revocation_closes_an_open_stream),
        folder_test(a_handler_learns_when_its_reports_have_been_sent),
        folder_test(a_wait_for_sending_ends_when_the_caller_leaves),
        folder_test(aborting_closes_a_call_whose_caller_has_stopped_reading),
        folder_test(requests_wait_while_their_caller_has_too_much_unread),
        folder_test(aborting_tells_the_caller_why),
        folder_test(closing_waits_for_the_answers_in_hand),
        folder_test(a_port_in_use_and_a_missing_handler_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
