#include "rig.h"

#include <string.h>

TEST(a_callback_runs_once_in_a_pass_though_the_handle_was_dropped) {
    DUO(two);
    tally sent = {0};
    tally received = {0};
    char got[8] = "";
    mu_transfer *receive = NULL;
    assert_ok(
        mu_tag_recv(two.far, NULL, 3, MU_EXACT_TAG, got, sizeof got, COUNTED(&received), &receive));
    mu_transfer_release(receive);
    assert_ok(mu_tag_send(two.to_far, 3, "hello", 6, COUNTED(&sent), NULL));
    assert_int_equal(sent.runs, 0);
    AWAIT(two.near, sent.runs && received.runs);
    pthread_t progress;
    assert_true(mu_engine_thread_id(two.far, &progress) &&
                pthread_equal(received.thread, progress));
    assert_true(received.info.tag == 3 && received.info.length == 6 && !strcmp(got, "hello"));
    duo_close(&two);
    assert_true(sent.runs == 1 && received.runs == 1);
}

static void wait_inside(void *other, mu_status status, const mu_message_info *info) {
    (void)status, (void)info;
    assert_fails(mu_transfer_wait(other, 0, NULL), MU_FAILED_PRECONDITION,
                 "a callback cannot wait");
    assert_true(mu_transfer_cancel(other, PATIENCE));
}

TEST(a_callback_may_cancel_but_not_wait) {
    DUO(two);
    mu_transfer *other = start_recv(two.near, NULL, 1, MU_EXACT_TAG, NULL, 0);
    assert_ok(mu_engine_flush(
        two.near, &(mu_transfer_options){sizeof(mu_transfer_options), wait_inside, other}, NULL));
    assert_fails(finish(other, NULL), MU_CANCELLED, "cancelled");
}

static void *await_future(void *future) {
    mu_status status = mu_completion_wait(future, PATIENCE, NULL);
    mu_completion_release(future);
    return strdup(status.message);
}

TEST(another_thread_waits_on_a_future_even_past_the_engine) {
    DUO(two);
    pthread_t threads[2];
    for (uint64_t tag = 0; tag < 2; tag++) {
        mu_transfer *receive = start_recv(two.far, NULL, tag, MU_EXACT_TAG, NULL, 0);
        mu_completion *future = mu_transfer_future(receive);
        mu_transfer_release(receive);
        assert_fails(mu_completion_wait(future, 0.01, NULL), MU_DEADLINE_EXCEEDED, "goes on");
        pthread_create(&threads[tag], NULL, await_future, future);
    }
    deliver(two.to_far, 0, NULL, 0);
    duo_close(&two);
    for (size_t i = 0; i < 2; i++) {
        MU_SCOPED(mu_free_drop) void *message = NULL;
        pthread_join(threads[i], &message);
        assert_string_equal(message, i ? "the transfer was cancelled" : "");
    }
}

TEST(a_cancelled_receive_takes_no_message_and_a_cancelled_send_leaves_none) {
    MU_SCOPED(mu_free_drop) uint8_t *large = noise(LARGE, 1);
    DUO(two);
    tally counter = {0};
    mu_transfer *receive = NULL;
    assert_ok(mu_tag_recv(two.far, NULL, 1, MU_EXACT_TAG, NULL, 0, COUNTED(&counter), &receive));
    assert_true(mu_transfer_cancel(receive, PATIENCE));
    assert_true(counter.runs == 1 && counter.status.code == MU_CANCELLED);
    assert_fails(finish(receive, NULL), MU_CANCELLED, "cancelled");

    mu_transfer *send = start_send(two.to_far, 2, large, LARGE);
    AWAIT(two.near, mu_tag_probe(two.far, NULL, 2, MU_EXACT_TAG, NULL));
    assert_true(mu_transfer_cancel(send, PATIENCE));
    mu_transfer_release(send);
    deliver(two.to_far, 1, NULL, 0);
    assert_false(mu_tag_probe(two.far, NULL, 2, MU_EXACT_TAG, NULL));

    receive = start_recv(two.far, NULL, 1, MU_EXACT_TAG, NULL, 0);
    assert_false(mu_transfer_cancel(receive, 0));
    assert_ok(finish(receive, NULL));
}

TEST(a_message_on_its_way_is_cut_off_only_after_the_patience) {
    const size_t size = 16 * MU_MIB; /* more than one pass sends */
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(size, 2);
    MU_SCOPED(mu_free_drop) uint8_t *got = malloc(size);
    DUO(two);
    for (int stalled = 1; stalled >= 0; stalled--) {
        mu_transfer *send = start_send(two.to_far, 1, sent, size);
        AWAIT(two.near, mu_tag_probe(two.far, NULL, 1, MU_EXACT_TAG, NULL));
        if (!stalled)
            assert_ok(mu_engine_start_thread(two.near, NULL));
        mu_transfer *receive = start_recv(two.far, NULL, 1, MU_EXACT_TAG, got, size);
        assert_int_equal(mu_engine_cancel_all(two.far, stalled ? 0.05 : PATIENCE), stalled);
        assert_int_equal(finish(receive, NULL).code, stalled ? MU_CANCELLED : MU_SUCCESS);
        assert_int_equal(finish(send, NULL).code, stalled ? MU_ABORTED : MU_SUCCESS);
    }
    assert_true(memcmp(got, sent, size) == 0);
}

/* Either side may cancel at any moment, and its buffer is freed at once. */
TEST(a_transfer_ends_completed_or_cancelled_and_never_both) {
    uint64_t seed = 9;
    DUO(two);
    assert_ok(mu_engine_start_thread(two.near, NULL));
    for (uint64_t tag = 0; tag < 150; tag++) {
        size_t size = test_random(&seed) % (tag % 2 ? 1000 : 1500000);
        MU_SCOPED(mu_free_drop) uint8_t *expected = noise(size, tag);
        uint8_t *buffers[] = {noise(size, tag), noise(size, ~tag)};
        tally ends[2] = {0};
        mu_transfer *both[2];
        assert_ok(mu_tag_recv(two.far, NULL, tag, MU_EXACT_TAG, buffers[1], size, COUNTED(&ends[1]),
                              &both[1]));
        assert_ok(mu_tag_send(two.to_far, tag, buffers[0], size, COUNTED(&ends[0]), &both[0]));
        size_t first = test_random(&seed) % 2;
        for (size_t i = 0; i < 2; i++) {
            size_t side = first ^ i;
            mu_status early =
                mu_transfer_wait(both[side], 1e-6 * (double)(1 + test_random(&seed) % 500), NULL);
            bool cancelled = mu_transfer_cancel(both[side], 0);
            mu_code code = finish(both[side], NULL).code;
            assert_true(ends[side].runs == 1 && ends[side].status.code == code);
            assert_true(early.code == MU_DEADLINE_EXCEEDED || early.code == code);
            assert_true(cancelled ? code == MU_CANCELLED
                                  : code == MU_SUCCESS || code == MU_ABORTED);
            assert_true(code != MU_SUCCESS || memcmp(buffers[side], expected, size) == 0);
            free(buffers[side]);
        }
    }
    assert_ok(finish(start_flush(two.to_far), NULL));
    assert_int_equal(engine_info(two.near).transfers + engine_info(two.far).transfers, 0);
}

static void start_one_of_each(duo *two, const uint8_t *large, tally *counter) {
    assert_ok(mu_tag_send(two->to_far, 1, large, LARGE, COUNTED(counter), NULL));
    assert_ok(mu_active_send(two->to_far, NULL, large, LARGE, COUNTED(counter), NULL));
    assert_ok(mu_tag_recv(two->near, NULL, 2, MU_EXACT_TAG, NULL, 0, COUNTED(counter), NULL));
    assert_ok(mu_active_recv(two->to_far, COUNTED(counter), NULL));
    assert_ok(mu_endpoint_flush(two->to_far, COUNTED(counter), NULL));
    assert_ok(mu_engine_flush(two->near, COUNTED(counter), NULL));
}

TEST(cancelling_all_and_closing_the_engine_end_everything_in_flight) {
    MU_SCOPED(mu_free_drop) uint8_t *large = noise(LARGE, 3);
    for (int delayed = 0; delayed < 2; delayed++) {
        MU_SCOPED(duo_close) duo two = {0};
        duo_open(&two, (mu_engine_options){.delayed_submission = delayed}, (mu_engine_options){0});
        tally counter = {0};
        start_one_of_each(&two, large, &counter);
        assert_int_equal(mu_engine_cancel_all(two.near, PATIENCE), 6);
        assert_true(counter.runs == 6 && counter.status.code == MU_CANCELLED);
        deliver(two.to_far, 3, "unmatched", 9);

        start_one_of_each(&two, large, &counter);
        mu_transfer *outliving = start_recv(two.near, two.to_far, 4, MU_EXACT_TAG, NULL, 0);
        duo_close(&two);
        assert_true(counter.runs == 12 && counter.status.code == MU_CANCELLED);
        assert_fails(finish(outliving, NULL), MU_CANCELLED, "cancelled");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        both_ways(a_callback_runs_once_in_a_pass_though_the_handle_was_dropped),
        one_way(a_callback_may_cancel_but_not_wait),
        both_ways(another_thread_waits_on_a_future_even_past_the_engine),
        both_ways(a_cancelled_receive_takes_no_message_and_a_cancelled_send_leaves_none),
        both_ways(a_message_on_its_way_is_cut_off_only_after_the_patience),
        both_ways(a_transfer_ends_completed_or_cancelled_and_never_both),
        both_ways(cancelling_all_and_closing_the_engine_end_everything_in_flight),
    };
    return cmocka_run_group_tests(tests, open_site, close_site);
}
