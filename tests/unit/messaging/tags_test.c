#include "rig.h"

#include <string.h>
#include <sys/mman.h>

TEST(a_message_takes_the_earliest_receive_that_matches) {
    DUO(two);
    char got[4] = "";
    mu_transfer *other = start_recv(two.far, NULL, 0x21, MU_EXACT_TAG, &got[0], 1);
    mu_transfer *wild = start_recv(two.far, NULL, 0x10, 0xF0, &got[1], 1);
    mu_transfer *exact = start_recv(two.far, two.to_near, 0x12, MU_EXACT_TAG, &got[2], 1);
    deliver(two.to_far, 0x12, "a", 1);
    mu_message_info info;
    assert_ok(finish(wild, &info));
    assert_int_equal(info.tag, 0x12);
    assert_false(mu_transfer_test(exact, NULL, NULL));
    deliver(two.to_far, 0x12, "b", 1);
    deliver(two.to_far, 0x21, "c", 1);
    assert_ok(finish(exact, NULL));
    assert_ok(finish(other, NULL));
    assert_string_equal(got, "cab");
}

TEST(matching_belongs_to_the_engine_and_a_receive_may_name_its_peer) {
    DUO(two);
    mu_endpoint *second = NULL;
    mu_endpoint *from_second = NULL;
    duo_dial(&two, two.near, &second, &from_second);
    deliver(two.to_far, 7, "a", 1);
    deliver(second, 7, "b", 1);
    deliver(second, 7, "c", 1);
    char got[4] = "";
    mu_message_info info;
    assert_ok(finish(start_recv(two.far, from_second, 7, MU_EXACT_TAG, &got[0], 1), NULL));
    assert_ok(finish(start_recv(two.far, NULL, 7, MU_EXACT_TAG, &got[1], 1), &info));
    assert_ptr_equal(info.peer, two.to_near);
    assert_ok(finish(start_recv(two.far, NULL, 0, MU_ANY_TAG, &got[2], 1), &info));
    assert_ptr_equal(info.peer, from_second);
    assert_string_equal(got, "bac");
}

TEST(a_probe_gives_the_tag_and_the_length_and_consumes_nothing) {
    MU_SCOPED(mu_free_drop) uint8_t *large = noise(LARGE, 1);
    DUO(two);
    assert_false(mu_tag_probe(two.near, NULL, 0, MU_ANY_TAG, NULL));
    assert_ok(mu_tag_send(two.to_near, UINT64_MAX, large, LARGE, NULL, NULL));
    assert_ok(mu_tag_send(two.to_near, 5, "abc", 3, NULL, NULL));
    mu_message_info info;
    AWAIT(two.near, mu_tag_probe(two.near, two.to_far, 5, MU_EXACT_TAG, &info));
    assert_int_equal(info.length, 3);
    for (int i = 0; i < 2; i++) {
        assert_true(mu_tag_probe(two.near, NULL, 0, MU_ANY_TAG, &info));
        assert_true(info.tag == UINT64_MAX && info.length == LARGE && info.peer == two.to_far);
    }
    assert_in_range(engine_info(two.near).held_bytes, 3,
                    1024); /* the large one is still its sender's */
    MU_SCOPED(mu_free_drop) uint8_t *got = malloc(LARGE);
    assert_ok(finish(start_recv(two.near, NULL, 0, MU_ANY_TAG, got, LARGE), NULL));
    assert_memory_equal(got, large, LARGE);
}

TEST(a_shorter_message_succeeds_and_a_longer_one_is_truncated) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 2);
    DUO(two);
    const size_t cases[][2] = {{10, 100},          {100, 10},       {100, 0},
                               {LARGE - 9, LARGE}, {LARGE, 300000}, {LARGE, 0}};
    for (size_t i = 0; i < 2 * MU_COUNT(cases); i++) {
        size_t size = cases[i / 2][0];
        size_t capacity = cases[i / 2][1];
        MU_SCOPED(mu_free_drop) uint8_t *buffer = calloc(capacity + 1, 1);
        mu_transfer *receive =
            i % 2 ? start_recv(two.near, NULL, i, MU_EXACT_TAG, buffer, capacity) : NULL;
        mu_transfer *send = start_send(two.to_near, i, sent, size);
        if (!receive) {
            AWAIT(two.near, mu_tag_probe(two.near, NULL, i, MU_EXACT_TAG, NULL));
            receive = start_recv(two.near, NULL, i, MU_EXACT_TAG, buffer, capacity);
        }
        mu_message_info info;
        assert_fails(finish(receive, &info), size > capacity ? MU_OUT_OF_RANGE : MU_SUCCESS,
                     size > capacity ? "truncated" : "");
        AWAIT(two.near, mu_transfer_test(send, NULL, NULL));
        assert_ok(finish(send, NULL));
        assert_int_equal(info.length, size);
        assert_true(memcmp(buffer, sent, MU_MIN(size, capacity)) == 0 &&
                    buffer[MU_MIN(size, capacity)] == 0);
        assert_false(mu_tag_probe(two.near, NULL, 0, MU_ANY_TAG, NULL));
    }
}

TEST(a_large_message_waits_for_its_receive_and_so_does_a_flush_behind_it) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 3);
    MU_SCOPED(mu_free_drop) uint8_t *got = malloc(LARGE);
    DUO(two);
    mu_transfer *large = start_send(two.to_far, 1, sent, LARGE);
    mu_transfer *flush = NULL;
    assert_ok(mu_engine_flush(two.near, NULL, &flush));
    assert_ok(finish(start_send(two.to_far, 2, "x", 1), NULL));
    assert_ok(finish(start_recv(two.far, NULL, 2, MU_EXACT_TAG, got, 1), NULL));
    assert_fails(mu_transfer_wait(flush, 0.05, NULL), MU_DEADLINE_EXCEEDED, "goes on");
    assert_false(mu_transfer_test(large, NULL, NULL));
    mu_transfer *receive = start_recv(two.far, NULL, 1, MU_EXACT_TAG, got, LARGE);
    assert_ok(finish(flush, NULL));
    assert_true(mu_transfer_test(large, NULL, NULL));
    assert_ok(finish(receive, NULL));
    assert_ok(finish(large, NULL));
    assert_memory_equal(got, sent, LARGE);
}

TEST(senders_wait_at_the_bound_on_unmatched_messages_and_others_go_on) {
    enum {
        COUNT = 400,
        SIZE = 10000,
        BOUND = 200000
    };
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(SIZE + COUNT, 4);
    MU_SCOPED(duo_close) duo two = {0};
    duo_open(&two, (mu_engine_options){0}, (mu_engine_options){.unmatched_bytes = BOUND});
    tally done = {0};
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(mu_tag_send(two.to_far, 1, sent + i, SIZE, COUNTED(&done), NULL));
    AWAIT(two.near, engine_info(two.far).held_bytes > BOUND + MU_MIB - 3 * SIZE);

    mu_endpoint *second = NULL;
    mu_endpoint *from_second = NULL;
    uint8_t got[SIZE];
    duo_dial(&two, two.near, &second, &from_second);
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(finish(start_send(second, 2, sent, SIZE), NULL));
        assert_ok(finish(start_recv(two.far, NULL, 2, MU_EXACT_TAG, got, SIZE), NULL));
    }
    assert_in_range(engine_info(two.far).held_bytes, BOUND, BOUND + MU_MIB);
    assert_in_range(done.runs, 1, (BOUND + MU_MIB) / SIZE);

    assert_ok(mu_engine_start_thread(two.near, NULL));
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(finish(start_recv(two.far, NULL, 1, MU_EXACT_TAG, got, SIZE), NULL));
        assert_true(memcmp(got, sent + i, SIZE) == 0);
    }
    AWAIT(two.near, done.runs == COUNT);
    assert_int_equal(engine_info(two.far).held_bytes, 0);
}

TEST(an_oversized_message_is_refused_at_its_sender) {
    MU_SCOPED(duo_close) duo two = {0};
    duo_open(&two, (mu_engine_options){0}, (mu_engine_options){.max_message_bytes = 4});
    assert_fails(finish(start_send(two.to_far, 1, "12345", 5), NULL), MU_RESOURCE_EXHAUSTED,
                 "takes at most 4 B");
    deliver(two.to_far, 1, "1234", 4);
    /* With nobody to tell, the next flush tells. */
    assert_ok(mu_tag_send(two.to_far, 1, "12345", 5, NULL, NULL));
    assert_fails(finish(start_flush(two.to_far), NULL), MU_RESOURCE_EXHAUSTED,
                 "an earlier send failed");
    assert_ok(finish(start_flush(two.to_far), NULL));
}

TEST(by_default_a_message_may_take_4_gib) {
    const size_t most = 4 * MU_GIB;
    void *zeros = mmap(NULL, most + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(zeros, MAP_FAILED);
    DUO(two);
    assert_fails(finish(start_send(two.to_near, 1, zeros, most + 1), NULL), MU_RESOURCE_EXHAUSTED,
                 "takes at most 4.00 GiB");
    /* A short receive spares the rest the journey. */
    char start = 0;
    mu_message_info info;
    mu_transfer *send = start_send(two.to_near, 1, zeros, most);
    assert_fails(finish(start_recv(two.near, NULL, 1, MU_EXACT_TAG, &start, 1), &info),
                 MU_OUT_OF_RANGE, "truncated");
    assert_int_equal(info.length, most);
    AWAIT(two.near, mu_transfer_test(send, NULL, NULL));
    assert_ok(finish(send, NULL));
    munmap(zeros, most + 1);
}

TEST(by_default_64_mib_and_a_window_wait_unmatched) {
    const size_t pool = 64 * MU_MIB;
    const size_t window = MU_MIB;
    const size_t overhead = 256;
    const size_t cost = 64 * MU_KIB;
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 5);
    tally done = {0};
    DUO(two);
    assert_ok(mu_tag_send(two.to_far, 1, sent, LARGE, COUNTED(&done), NULL));
    AWAIT(two.near, engine_info(two.far).held_bytes == overhead);
    for (size_t i = 0; i < (pool + 2 * window) / cost; i++)
        assert_ok(mu_tag_send(two.to_far, 1, sent, cost - overhead, COUNTED(&done), NULL));
    AWAIT(two.near, engine_info(two.far).held_bytes > pool + window / 2);

    /* Time enough for any more to come. */
    mu_endpoint *second = NULL;
    mu_endpoint *from_second = NULL;
    duo_dial(&two, two.near, &second, &from_second);
    deliver(second, 2, NULL, 0);
    assert_ok(finish(start_recv(two.far, NULL, 2, MU_EXACT_TAG, NULL, 0), NULL));
    assert_in_range(engine_info(two.far).held_bytes, pool, pool + window);
    assert_int_equal(engine_info(two.far).held_bytes % cost, overhead);
}

TEST(bad_arguments_start_nothing) {
    DUO(two);
    assert_fails(mu_tag_send(NULL, 1, "x", 1, NULL, NULL), MU_INVALID_ARGUMENT, "endpoint is NULL");
    assert_fails(mu_tag_send(two.to_far, 1, NULL, 1, NULL, NULL), MU_INVALID_ARGUMENT, "is NULL");
    assert_fails(mu_tag_recv(two.far, two.to_far, 1, 1, NULL, 0, NULL, NULL), MU_INVALID_ARGUMENT,
                 "another engine");
    assert_fails(mu_tag_send(two.to_far, 1, "x", 1, &(mu_transfer_options){0}, NULL),
                 MU_INVALID_ARGUMENT, "size");
    assert_int_equal(engine_info(two.near).transfers, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        both_ways(a_message_takes_the_earliest_receive_that_matches),
        both_ways(matching_belongs_to_the_engine_and_a_receive_may_name_its_peer),
        both_ways(a_probe_gives_the_tag_and_the_length_and_consumes_nothing),
        both_ways(a_shorter_message_succeeds_and_a_longer_one_is_truncated),
        both_ways(a_large_message_waits_for_its_receive_and_so_does_a_flush_behind_it),
        both_ways(senders_wait_at_the_bound_on_unmatched_messages_and_others_go_on),
        both_ways(an_oversized_message_is_refused_at_its_sender),
        one_way(by_default_a_message_may_take_4_gib),
        one_way(by_default_64_mib_and_a_window_wait_unmatched),
        one_way(bad_arguments_start_nothing),
    };
    return cmocka_run_group_tests(tests, open_site, close_site);
}
