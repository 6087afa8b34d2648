#include <string.h>

#include "collectives/rig.h"

#define RIG(name, world_size)      \
    MU_SCOPED(rig_close) rig name; \
    rig_open(&(name), (world_size), NULL)

#define assert_refused(who, code, words) \
    (assert_true((who)->answered), assert_fails((who)->waiter.status, code, words))

static mu_blob *blob_of(const void *bytes, size_t size) {
    mu_blob *blob = NULL;
    assert_ok(mu_blob_copy(bytes, size, &blob));
    return blob;
}

/* A unary sum of one float. */
static mu_piece whole(uint32_t rank, uint64_t sequence, float value) {
    return (mu_piece){.manner = MU_WHOLE,
                      .rank = rank,
                      .at.sequence = sequence,
                      .method = MU_ALLREDUCE,
                      .dtype = MU_F32,
                      .data = blob_of(&value, sizeof value)};
}

static mu_piece federated(uint32_t rank, uint64_t sequence, float value, uint64_t connection) {
    mu_piece piece = whole(rank, sequence, value);
    piece.manner = MU_FEDERATED;
    piece.connection = connection;
    return piece;
}

/* From a client that has the results of all its earlier calls. */
static mu_piece streamed(uint32_t rank, uint64_t sequence, float value, uint64_t client) {
    mu_piece piece = whole(rank, sequence, value);
    piece.manner = MU_STREAMED;
    piece.size = sizeof value;
    piece.client = client;
    piece.acknowledged = piece.at;
    return piece;
}

static float sum_of(const caller *who) {
    float value = 0;
    assert_true(who->answered);
    assert_ok(who->waiter.status);
    assert_int_equal(mu_blob_size(who->waiter.result), sizeof value);
    memcpy(&value, mu_blob_data(who->waiter.result), sizeof value);
    return value;
}

#define assert_sum(who, value) assert_true(sum_of(who) == (value))

/* Rank r is then the client r + 1, and has made call 0. */
static uint64_t establish(rig *test, uint32_t world_size) {
    const caller *last = NULL;
    for (uint32_t rank = 0; rank < world_size; rank++)
        last = rig_send(test, streamed(rank, 0, 1, rank + 1));
    assert_sum(last, (float)world_size);
    return last->waiter.session_id;
}

TEST(floats_are_summed_in_rank_order_whoever_comes_first) {
    const float values[] = {1e8F, 1, -1e8F, 3};
    for (uint32_t first = 0; first < 4; first++) {
        RIG(test, 4);
        const caller *callers[4];
        for (uint32_t i = 0; i < 4; i++)
            callers[i] =
                rig_send(&test, whole((first + 3 * i) % 4, 0, values[(first + 3 * i) % 4]));
        assert_sum(callers[0], 3);
        assert_ptr_equal(callers[0]->waiter.result, callers[3]->waiter.result);
    }
}

TEST(calls_in_flight_may_arrive_in_any_order) {
    RIG(test, 2);
    const caller *second = rig_send(&test, whole(0, 1, 10));
    const caller *third = rig_send(&test, whole(1, 2, 200));
    rig_send(&test, whole(1, 1, 20));
    const caller *first = rig_send(&test, whole(0, 0, 1));
    rig_send(&test, whole(0, 2, 100));
    rig_send(&test, whole(1, 0, 2));
    assert_sum(first, 3);
    assert_sum(second, 30);
    assert_sum(third, 300);
}

TEST(resent_contribution_counts_once_before_the_result_and_after) {
    RIG(test, 2);
    const caller *first = rig_send(&test, whole(0, 0, 1));
    const caller *again = rig_send(&test, whole(0, 0, 1));
    assert_false(again->answered);
    rig_send(&test, whole(1, 0, 2));
    assert_sum(first, 3);
    assert_sum(again, 3);
    assert_sum(rig_send(&test, whole(0, 0, 1)), 3);
    assert_int_equal(mu_job_counters(test.job)->calls, 1);
}

TEST(other_data_for_a_finished_call_hurts_only_its_sender) {
    RIG(test, 2);
    rig_send(&test, whole(0, 0, 1));
    rig_send(&test, whole(1, 0, 2));
    const caller *next = rig_send(&test, whole(1, 1, 5));
    const caller *odd = rig_send(&test, whole(0, 0, 7));
    assert_refused(odd, MU_ABORTED, "a new sequence number: two clients claim rank 0");
    rig_send(&test, whole(0, 1, 6));
    assert_sum(next, 11);
}

TEST(acknowledged_call_is_never_counted_again) {
    RIG(test, 2);
    for (uint64_t sequence = 0; sequence < 3; sequence++) {
        rig_send(&test, whole(0, sequence, 1));
        rig_send(&test, whole(1, sequence, 2));
    }
    const caller *late = rig_send(&test, whole(0, 1, 1));
    assert_refused(late, MU_ABORTED, "rank 0 has made this call already");
}

TEST(missing_ranks_are_named_at_the_timeout_and_not_before) {
    RIG(test, 6);
    const caller *waiting = rig_send(&test, whole(1, 0, 1));
    rig_pass(&test, RIG_TIMEOUT - 1);
    mu_job_wait wait;
    assert_true(mu_job_longest_wait(test.job, &wait));
    assert_int_equal(wait.arrived, 1);
    assert_memory_equal(wait.ranks, ((uint32_t[]){1, 0, 2, 3, 4, 5}), 6 * sizeof(uint32_t));
    assert_false(waiting->answered);
    rig_pass(&test, 1);
    assert_refused(waiting, MU_DEADLINE_EXCEEDED,
                   "job 'j', call 0: ranks 0, 2-5 did not arrive within 60 s");
    assert_false(mu_job_longest_wait(test.job, &wait));
}

TEST(slow_rank_that_keeps_coming_is_not_missing) {
    RIG(test, 2);
    const caller *last = NULL;
    for (uint64_t sequence = 0; sequence < 3; sequence++)
        last = rig_send(&test, whole(0, sequence, 1));
    for (uint64_t sequence = 0; sequence < 3; sequence++) {
        rig_pass(&test, RIG_TIMEOUT - 1);
        rig_send(&test, whole(1, sequence, 1));
    }
    assert_sum(last, 2);
}

TEST(late_rank_hears_why_its_run_failed) {
    RIG(test, 3);
    establish(&test, 3);
    rig_send(&test, streamed(0, 1, 1, 1));
    rig_pass(&test, RIG_TIMEOUT);
    const caller *late = rig_send(&test, streamed(1, 1, 1, 2));
    assert_refused(late, MU_DEADLINE_EXCEEDED, "ranks 1, 2 did not arrive");
}

TEST(every_rank_learns_who_sent_what) {
    static const struct {
        mu_collective_method method;
        mu_dtype dtype;
        mu_op op;
        size_t size;
        const char *words;
    } odd[] = {
        {MU_ALLGATHER, MU_F32, 0, 4, "rank 1 sent Allgather of 4 bytes of f32"},
        {MU_ALLREDUCE, MU_I32, 0, 4, "rank 1 sent Allreduce (sum) of 4 bytes of i32"},
        {MU_ALLREDUCE, MU_F32, MU_OP_MAX, 4, "rank 1 sent Allreduce (max) of 4 bytes of f32"},
        {MU_ALLREDUCE, MU_F32, 0, 8, "rank 1 sent Allreduce (sum) of 8 bytes of f32"},
        {MU_BARRIER, 0, 0, 0, "rank 1 sent Barrier"},
    };
    for (size_t i = 0; i < MU_COUNT(odd); i++) {
        RIG(test, 3);
        const caller *callers[3];
        callers[0] = rig_send(&test, whole(0, 0, 1));
        callers[1] = rig_send(&test, (mu_piece){.manner = MU_WHOLE,
                                                .rank = 1,
                                                .method = odd[i].method,
                                                .dtype = odd[i].dtype,
                                                .op = odd[i].op,
                                                .data = blob_of("12345678", odd[i].size)});
        callers[2] = rig_send(&test, whole(2, 0, 1));
        for (size_t rank = 0; rank < 3; rank++) {
            assert_refused(callers[rank], MU_INVALID_ARGUMENT, odd[i].words);
            assert_refused(callers[rank], MU_INVALID_ARGUMENT, "ranks 0, 2 sent Allreduce (sum)");
        }
    }
}

TEST(first_disagreement_waits_only_a_moment_for_the_rest) {
    RIG(test, 3);
    const caller *first = rig_send(&test, whole(0, 0, 1));
    rig_send(&test, (mu_piece){.manner = MU_WHOLE, .rank = 1, .method = MU_BARRIER});
    rig_pass(&test, MU_SECOND);
    assert_refused(first, MU_INVALID_ARGUMENT, "the ranks disagree");
    establish(&test, 3);
}

TEST(unary_call_never_gets_part_of_a_broadcast) {
    RIG(test, 2);
    mu_piece part = streamed(0, 0, 1, 1);
    part.method = MU_BROADCAST;
    part.size = 8;
    rig_send(&test, part);
    const caller *listener =
        rig_send(&test, (mu_piece){.manner = MU_WHOLE, .rank = 1, .method = MU_BROADCAST});
    assert_refused(listener, MU_INVALID_ARGUMENT, "of 8 bytes of f32 (4 in this part)");
}

TEST(impossible_call_fails_every_rank) {
    static const struct {
        mu_piece piece;
        const char *words;
    } bad[] = {
        {{.method = MU_ALLREDUCE, .dtype = MU_F64}, "does not divide by the type's 8 bytes"},
        {{.method = MU_ALLREDUCE, .dtype = MU_F32, .op = MU_OP_XOR}, "bitwise xor"},
        {{.method = MU_ALLREDUCE}, "type"},
        {{.method = MU_ALLGATHER, .dtype = 99}, "no such type"},
        {{.method = MU_BROADCAST, .root = 2}, "the root is outside the world of 2"},
        {{.method = 99}, "the unknown method 99"},
    };
    for (size_t i = 0; i < MU_COUNT(bad); i++) {
        RIG(test, 2);
        mu_piece piece = bad[i].piece;
        piece.manner = MU_WHOLE;
        piece.data = blob_of("1234", 4);
        const caller *sender = rig_send(&test, piece);
        const caller *other = rig_send(&test, whole(1, 0, 1));
        assert_refused(sender, MU_INVALID_ARGUMENT, bad[i].words);
        assert_refused(other, MU_INVALID_ARGUMENT, "rank 0 sent");
    }
}

TEST(rank_outside_the_world_disturbs_nobody) {
    RIG(test, 2);
    const caller *first = rig_send(&test, whole(0, 0, 1));
    const caller *stranger = rig_send(&test, whole(2, 0, 1));
    assert_refused(stranger, MU_INVALID_ARGUMENT, "rank 2 is outside job 'j'");
    rig_send(&test, whole(1, 0, 2));
    assert_sum(first, 3);
}

TEST(two_clients_on_one_rank_fail_the_round) {
    for (int streams = 0; streams < 2; streams++) {
        RIG(test, 2);
        const caller *one = rig_send(&test, streams ? streamed(0, 0, 1, 7) : whole(0, 0, 1));
        const caller *twin = rig_send(&test, streams ? streamed(0, 0, 2, 8) : whole(0, 0, 2));
        const caller *other = rig_send(&test, whole(1, 0, 1));
        assert_refused(one, MU_ABORTED, "two clients claim rank 0");
        assert_refused(twin, MU_ABORTED, "two clients claim rank 0");
        assert_refused(other, MU_ABORTED, "two clients claim rank 0");
    }
}

TEST(stray_client_cannot_stop_a_run_that_is_under_way) {
    RIG(test, 2);
    establish(&test, 2);
    const caller *stray = rig_send(&test, streamed(0, 0, 9, 99));
    rig_pass(&test, MU_SECOND);
    rig_send(&test, streamed(0, 1, 1, 1));
    assert_sum(rig_send(&test, streamed(1, 1, 2, 2)), 3);
    rig_pass(&test, RIG_TIMEOUT);
    assert_refused(stray, MU_DEADLINE_EXCEEDED, "two clients may claim one rank");
}

TEST(next_run_inherits_nothing_from_a_rank_that_died_at_call_0) {
    RIG(test, 3);
    caller *dead = rig_send(&test, federated(0, 0, 100, 1));
    const caller *patient = rig_send(&test, federated(1, 0, 2, 2));
    rig_withdraw(dead);
    rig_send(&test, federated(2, 0, 3, 3));
    assert_false(patient->answered);
    rig_send(&test, federated(0, 0, 1, 4));
    assert_sum(patient, 6);
}

TEST(second_training_with_the_same_bytes_waits_for_every_rank) {
    RIG(test, 2);
    for (int training = 0; training < 2; training++) {
        const caller *first = rig_send(&test, federated(0, 0, 1, 1));
        assert_false(first->answered);
        rig_send(&test, federated(1, 0, (float)training, 1));
        assert_sum(first, (float)(1 + training));
    }
}

TEST(survivor_of_one_training_is_kept_out_of_the_next) {
    RIG(test, 2);
    rig_send(&test, federated(0, 0, 1, 1));
    rig_send(&test, federated(1, 0, 1, 2));
    rig_send(&test, federated(0, 0, 1, 3));
    rig_send(&test, federated(1, 0, 1, 4));
    const caller *survivor = rig_send(&test, federated(0, 1, 100, 1));
    const caller *fresh = rig_send(&test, federated(1, 1, 2, 4));
    rig_send(&test, federated(0, 1, 1, 3));
    assert_sum(fresh, 3);
    rig_pass(&test, RIG_TIMEOUT);
    assert_refused(survivor, MU_DEADLINE_EXCEEDED, "rank 1 did not arrive");
}

TEST(call_left_over_from_before_a_restart_is_never_counted_in_the_next_training) {
    for (int early = 0; early < 2; early++) {
        RIG(test, 2);
        const caller *stale = early ? rig_send(&test, federated(0, 2, 100, 1)) : NULL;
        rig_send(&test, federated(1, 0, 1, 4));
        rig_send(&test, federated(0, 0, 1, 3));
        stale = early ? stale : rig_send(&test, federated(0, 2, 100, 1));
        assert_refused(stale, MU_ABORTED, "call 2: rank 0 has been started again");
        for (uint64_t sequence = 1; sequence < 3; sequence++) {
            const caller *first = rig_send(&test, federated(1, sequence, 2, 4));
            rig_send(&test, federated(0, sequence, 1, 3 + 2 * sequence)); /* it has reconnected */
            assert_sum(first, 3);
        }
    }
}

TEST(training_starts_afresh_beside_one_that_was_resumed_and_is_stuck) {
    RIG(test, 2);
    rig_send(&test, federated(0, 1, 1, 1));
    rig_send(&test, federated(1, 1, 1, 2));
    rig_send(&test, federated(0, 2, 100, 1));
    for (uint64_t sequence = 0; sequence < 3; sequence++) {
        rig_send(&test, federated(1, sequence, 2, 4));
        assert_sum(rig_send(&test, federated(0, sequence, 1, 3)), 3);
    }
}

TEST(rank_that_leaves_before_the_run_begins_can_be_replaced) {
    RIG(test, 3);
    const caller *patient = rig_send(&test, streamed(0, 0, 1, 1));
    rig_send(&test, streamed(1, 0, 100, 2));
    rig_hear(&test, (mu_piece){.rank = 1, .client = 2, .leaving = true});
    rig_send(&test, streamed(2, 0, 3, 3));
    rig_send(&test, streamed(1, 0, 2, 4));
    assert_sum(patient, 6);
}

TEST(rank_that_leaves_fails_only_the_calls_that_lack_it) {
    RIG(test, 2);
    establish(&test, 2);
    rig_send(&test, streamed(1, 1, 2, 2));
    rig_hear(&test, (mu_piece){.rank = 1, .client = 2, .leaving = true, .reason = "no disk"});
    assert_sum(rig_send(&test, streamed(0, 1, 1, 1)), 3);
    const caller *next = rig_send(&test, streamed(0, 2, 1, 1));
    assert_refused(next, MU_ABORTED, "call 2: rank 1 has left, after a failure: no disk");
}

TEST(session_is_freed_when_all_have_left) {
    RIG(test, 2);
    establish(&test, 2);
    for (uint32_t rank = 0; rank < 2; rank++)
        rig_hear(&test, (mu_piece){.rank = rank, .client = rank + 1, .leaving = true});
    assert_int_equal(test.own_budget.used, 0);
}

TEST(restarted_server_carries_on_unless_a_result_was_lost) {
    for (uint64_t behind = 0; behind < 2; behind++) {
        RIG(test, 2);
        mu_piece pieces[] = {streamed(0, 5, 1, 1), streamed(1, 5 - behind, 2, 2)};
        pieces[0].session = pieces[1].session = 77;
        const caller *ahead = rig_send(&test, pieces[0]);
        rig_send(&test, pieces[1]);
        if (behind)
            assert_refused(ahead, MU_DATA_LOSS, "call 4: rank 0 is past this call");
        else
            assert_sum(ahead, 3);
    }
}

static caller *send_bytes(rig *test, uint32_t rank, uint64_t sequence, size_t size) {
    MU_SCOPED(mu_free_drop) char *zeros = NULL;
    assert_ok(MU_NEW_ARRAY(zeros, size));
    return rig_send(test, (mu_piece){.manner = MU_WHOLE,
                                     .rank = rank,
                                     .at.sequence = sequence,
                                     .method = MU_ALLREDUCE,
                                     .dtype = MU_U8,
                                     .data = blob_of(zeros, size)});
}

TEST(job_that_is_stuck_and_full_leaves_room_for_another) {
    mu_budget budget = {.limit = 8 * MU_MIB};
    {
        MU_SCOPED(rig_close) rig greedy;
        MU_SCOPED(rig_close) rig modest;
        rig_open(&greedy, 2, &budget);
        rig_open(&modest, 2, &budget);
        const caller *stuck = send_bytes(&greedy, 0, 0, 3 * MU_MIB);
        send_bytes(&modest, 0, 0, MU_MIB);
        assert_ok(send_bytes(&modest, 1, 0, MU_MIB)->waiter.status);
        send_bytes(&greedy, 1, 0, 3 * MU_MIB);
        assert_refused(stuck, MU_RESOURCE_EXHAUSTED, "rank 1 sent 3.00 MiB, but the job holds 3.");
    }
    assert_int_equal(budget.used, 0);
}

TEST(abandoned_runs_do_not_pile_up) {
    RIG(test, 1);
    for (uint64_t client = 1; client <= 1000; client++)
        assert_sum(rig_send(&test, streamed(0, 0, 1, client)), 1);
    assert_true(test.own_budget.used < MU_MIB);
}

TEST(long_lists_of_ranks_are_cut_short) {
    uint32_t ranks[200];
    for (uint32_t i = 0; i < MU_COUNT(ranks); i++)
        ranks[i] = 2 * i;
    assert_string_equal(mu_format_ranks(ranks, 1).text, "rank 0");
    assert_string_equal(mu_format_ranks(ranks, MU_COUNT(ranks)).text,
                        "ranks 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28 and 185 more");
}

TEST(a_client_that_overlaps_one_that_leaves_is_told_so) {
    RIG(test, 2);
    rig_send(&test, streamed(0, 0, 1, 7));
    const caller *successor = rig_send(&test, streamed(0, 0, 2, 8));
    rig_hear(&test, (mu_piece){.manner = MU_STREAMED, .client = 7, .leaving = true});
    assert_refused(successor, MU_ABORTED, "a client that claimed rank 0 has left");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_that_overlaps_one_that_leaves_is_told_so),
        cmocka_unit_test(floats_are_summed_in_rank_order_whoever_comes_first),
        cmocka_unit_test(calls_in_flight_may_arrive_in_any_order),
        cmocka_unit_test(resent_contribution_counts_once_before_the_result_and_after),
        cmocka_unit_test(other_data_for_a_finished_call_hurts_only_its_sender),
        cmocka_unit_test(acknowledged_call_is_never_counted_again),
        cmocka_unit_test(missing_ranks_are_named_at_the_timeout_and_not_before),
        cmocka_unit_test(slow_rank_that_keeps_coming_is_not_missing),
        cmocka_unit_test(late_rank_hears_why_its_run_failed),
        cmocka_unit_test(every_rank_learns_who_sent_what),
        cmocka_unit_test(first_disagreement_waits_only_a_moment_for_the_rest),
        cmocka_unit_test(unary_call_never_gets_part_of_a_broadcast),
        cmocka_unit_test(impossible_call_fails_every_rank),
        cmocka_unit_test(rank_outside_the_world_disturbs_nobody),
        cmocka_unit_test(two_clients_on_one_rank_fail_the_round),
        cmocka_unit_test(stray_client_cannot_stop_a_run_that_is_under_way),
        cmocka_unit_test(next_run_inherits_nothing_from_a_rank_that_died_at_call_0),
        cmocka_unit_test(second_training_with_the_same_bytes_waits_for_every_rank),
        cmocka_unit_test(survivor_of_one_training_is_kept_out_of_the_next),
        cmocka_unit_test(
            call_left_over_from_before_a_restart_is_never_counted_in_the_next_training),
        cmocka_unit_test(training_starts_afresh_beside_one_that_was_resumed_and_is_stuck),
        cmocka_unit_test(rank_that_leaves_before_the_run_begins_can_be_replaced),
        cmocka_unit_test(rank_that_leaves_fails_only_the_calls_that_lack_it),
        cmocka_unit_test(session_is_freed_when_all_have_left),
        cmocka_unit_test(restarted_server_carries_on_unless_a_result_was_lost),
        cmocka_unit_test(job_that_is_stuck_and_full_leaves_room_for_another),
        cmocka_unit_test(abandoned_runs_do_not_pile_up),
        cmocka_unit_test(long_lists_of_ranks_are_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
