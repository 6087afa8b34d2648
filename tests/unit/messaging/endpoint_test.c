#include "rig.h"

#include <string.h>

#include <muster/collective.h>

#include "base/text.h"

static void create_job(const char *name, uint32_t world_size, uint32_t timeout) {
    mu_job_settings settings = {sizeof settings, world_size, .timeout_seconds = timeout};
    mu_status deleted = mu_cluster_delete_job(admin(), name);
    assert_true(deleted.code == MU_SUCCESS || deleted.code == MU_NOT_FOUND);
    assert_ok(mu_cluster_create_job(admin(), name, &settings));
}

static mu_engine *open_rank(const char *job, uint32_t rank) {
    mu_engine *engine = open_engine((mu_engine_options){.job = job, .rank = rank});
    assert_ok(mu_engine_start_thread(engine, NULL));
    return engine;
}

static mu_endpoint *reach(mu_engine *engine, uint32_t rank) {
    mu_endpoint *endpoint = NULL;
    assert_ok(mu_endpoint_open_rank(engine, rank, &endpoint));
    return endpoint;
}

static void expect_text(mu_engine *engine, mu_endpoint *from, const char *text, int64_t rank) {
    char got[32] = "";
    mu_message_info info;
    assert_ok(finish(start_recv(engine, from, 0, MU_ANY_TAG, got, sizeof got), &info));
    assert_string_equal(got, text);
    assert_int_equal(info.rank, rank);
}

TEST(an_endpoint_from_a_host_and_port_is_usable_before_it_has_connected) {
    DUO(two);
    mu_endpoint *endpoint = NULL;
    assert_ok(mu_endpoint_open(two.near, "127.0.0.1", mu_listener_port(two.listener), &endpoint));
    assert_false(endpoint_info(endpoint).connected);
    deliver(endpoint, 1, "early", 6);
    expect_text(two.far, NULL, "early", -1);
    assert_string_equal(endpoint_info(endpoint).peer_id, engine_info(two.far).id);
}

TEST(one_end_that_wants_tls_is_enough) {
    for (int dialler = 0; dialler < 2; dialler++) {
        MU_SCOPED(duo_close) duo two = {0};
        duo_open(&two, (mu_engine_options){.tls_only = dialler},
                 (mu_engine_options){.tls_only = !dialler});
        deliver(two.to_far, 1, "x", 2);
        assert_false(endpoint_info(two.to_near).shared_memory);
    }
}

TEST(what_was_sent_before_a_close_is_delivered_and_each_callback_fires_once) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 1);
    MU_SCOPED(mu_free_drop) uint8_t *got = malloc(LARGE);
    DUO(two);
    tally closed[2] = {0};
    mu_endpoint_on_close(two.to_far, count_closed, &closed[0]);
    mu_endpoint_on_close(two.to_near, count_closed, &closed[1]);
    mu_transfer *never = start_recv(two.far, two.to_near, 9, MU_EXACT_TAG, NULL, 0);
    mu_transfer *unwanted = start_recv(two.near, two.to_far, 9, MU_EXACT_TAG, NULL, 0);
    assert_ok(mu_tag_send(two.to_far, 1, sent, LARGE, NULL, NULL));
    assert_ok(mu_tag_send(two.to_far, 2, "last", 5, NULL, NULL));
    mu_endpoint_close(two.to_far);
    assert_fails(finish(unwanted, NULL), MU_CANCELLED, "closed");
    AWAIT(two.near, mu_tag_probe(two.far, NULL, 2, MU_EXACT_TAG, NULL));
    assert_int_equal(closed[0].runs + closed[1].runs, 0);

    mu_transfer *large = start_recv(two.far, NULL, 1, MU_EXACT_TAG, got, LARGE);
    assert_ok(mu_engine_close(MU_TAKE(two.near)));
    assert_ok(finish(large, NULL));
    assert_true(memcmp(got, sent, LARGE) == 0);
    assert_fails(finish(never, NULL), MU_ABORTED, "has closed the endpoint");
    expect_text(two.far, two.to_near, "last", -1);
    assert_fails(finish(start_send(two.to_near, 1, NULL, 0), NULL), MU_ABORTED,
                 "has closed the endpoint");
    duo_close(&two);
    for (size_t i = 0; i < 2; i++)
        assert_true(closed[i].runs == 1 && closed[i].status.code == MU_SUCCESS);
}

TEST(a_message_gets_out_of_an_engine_that_is_closed_at_once) {
    DUO(two);
    mu_engine *brief = open_engine((mu_engine_options){0});
    mu_endpoint *endpoint = NULL;
    assert_ok(mu_endpoint_open_address(brief, mu_listener_address(two.listener), &endpoint));
    assert_ok(mu_tag_send(endpoint, 1, "hasty", 6, NULL, NULL));
    mu_endpoint_close(endpoint);
    assert_ok(mu_engine_close(brief));
    expect_text(two.far, NULL, "hasty", -1);
}

TEST(a_flush_succeeds_if_the_peer_had_everything_before_it_closed) {
    DUO(two);
    assert_ok(finish(start_send(two.to_far, 1, "x", 2), NULL));
    expect_text(two.far, NULL, "x", -1);
    mu_endpoint_close(two.to_near);
    assert_ok(finish(start_flush(two.to_far), NULL));
    AWAIT(two.near, endpoint_info(two.to_far).ended);
    assert_ok(finish(start_flush(two.to_far), NULL));
    tally late = {0};
    mu_endpoint_on_close(two.to_far, count_closed, &late);
    AWAIT(two.near, late.runs == 1);
}

TEST(closing_an_engine_says_if_a_message_was_never_taken) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 2);
    MU_SCOPED(duo_close) duo two = {0};
    duo_open(&two, (mu_engine_options){.peer_timeout_s = 2}, (mu_engine_options){0});
    mu_transfer *send = start_send(two.to_far, 1, sent, LARGE);
    mu_endpoint_close(two.to_far);
    assert_fails(mu_engine_close(MU_TAKE(two.near)), MU_DEADLINE_EXCEEDED,
                 "has not taken all that was sent");
    assert_fails(finish(send, NULL), MU_CANCELLED, "cancelled");
}

TEST(a_flush_of_the_engine_tells_of_each_loss_once) {
    DUO(two);
    uint16_t port = mu_listener_port(two.listener);
    mu_listener_close(two.listener);
    for (int closed = 0; closed < 2; closed++) {
        mu_endpoint *nowhere = NULL;
        tally ended = {0};
        assert_ok(mu_endpoint_open(two.near, "127.0.0.1", port, &nowhere));
        mu_endpoint_on_close(nowhere, count_closed, &ended);
        assert_ok(mu_tag_send(nowhere, 1, "lost", 4, NULL, NULL));
        if (closed)
            mu_endpoint_close(nowhere);
        AWAIT(two.near, ended.runs == 1);
        for (int told = 0; told < 2; told++) {
            mu_transfer *flush = NULL;
            assert_ok(mu_tag_send(two.to_far, 1, NULL, 0, NULL, NULL));
            assert_ok(mu_engine_flush(two.near, NULL, &flush));
            assert_int_equal(finish(flush, NULL).code, told ? MU_SUCCESS : MU_UNAVAILABLE);
        }
    }
}

TEST(closing_an_engine_says_if_a_message_was_turned_down) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 3);
    DUO(two);
    assert_ok(mu_tag_send(two.to_far, 1, sent, LARGE, NULL, NULL));
    mu_endpoint_close(two.to_far);
    mu_endpoint_close(two.to_near);
    assert_fails(mu_engine_close(MU_TAKE(two.near)), MU_ABORTED, "an earlier send failed");
}

TEST(a_flush_that_was_given_up_leaves_a_loss_for_the_next) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 4);
    for (int way = 0; way < 4; way++) {
        bool of_engine = way & 1;
        bool cancelled = way & 2;
        DUO(two);
        mu_transfer *flush = NULL;
        assert_ok(mu_tag_send(two.to_far, 1, sent, LARGE, NULL, NULL));
        assert_ok(of_engine ? mu_engine_flush(two.near, NULL, &flush)
                            : mu_endpoint_flush(two.to_far, NULL, &flush));
        AWAIT(two.near, mu_tag_probe(two.far, NULL, 1, MU_EXACT_TAG, NULL));
        if (cancelled)
            assert_true(mu_transfer_cancel(flush, 0));
        mu_transfer_release(flush);
        mu_endpoint_close(two.to_near);
        AWAIT(two.near, endpoint_info(two.to_far).ended);
        assert_ok(mu_engine_flush(two.near, NULL, NULL));
        assert_ok(mu_engine_flush(two.near, NULL, &flush));
        assert_fails(finish(flush, NULL), MU_ABORTED, "an earlier send failed");
    }
}

TEST(a_closed_listener_frees_its_port_and_keeps_its_endpoints) {
    DUO(two);
    uint16_t port = mu_listener_port(two.listener);
    mu_listener_close(two.listener);
    deliver(two.to_far, 1, "still", 6);
    mu_endpoint *late = NULL;
    assert_ok(mu_endpoint_open(two.near, "127.0.0.1", port, &late));
    assert_fails(finish(start_send(late, 1, NULL, 0), NULL), MU_UNAVAILABLE,
                 "cannot reach the peer at 127.0.0.1");
    expect_text(two.far, two.to_near, "still", -1);
}

static void turn_away(void *context, mu_endpoint *endpoint) {
    (void)context;
    mu_endpoint_close(endpoint);
}

TEST(a_listener_can_turn_a_peer_away) {
    DUO(two);
    mu_listener *listener = NULL;
    mu_listener_options options = {sizeof options, "127.0.0.1", mu_listener_port(two.listener),
                                   .connected = turn_away};
    assert_fails(mu_listener_open(two.far, &options, &listener), MU_ALREADY_EXISTS, "in use");
    options.port = 0;
    assert_ok(mu_listener_open(two.far, &options, &listener));
    mu_endpoint *endpoint = NULL;
    assert_ok(mu_endpoint_open_address(two.near, mu_listener_address(listener), &endpoint));
    assert_fails(finish(start_recv(two.near, endpoint, 0, MU_ANY_TAG, NULL, 0), NULL), MU_ABORTED,
                 "closed");
}

TEST(an_address_leads_to_its_own_engine_or_nowhere) {
    DUO(two);
    mu_endpoint *endpoint = NULL;
    MU_SCOPED(mu_free_drop) char *saved = NULL;
    assert_ok(mu_text_format(&saved, "\xEF\xBB\xBF%s\r\n", mu_listener_address(two.listener)));
    assert_ok(mu_endpoint_open_address(two.near, saved, &endpoint));
    deliver(endpoint, 1, NULL, 0);
    saved[3] = 'x';
    assert_ok(mu_endpoint_open_address(two.near, saved, &endpoint));
    assert_fails(finish(start_send(endpoint, 1, NULL, 0), NULL), MU_UNAVAILABLE,
                 "another member answers");
    const char *const wrong[] = {"", "127.0.0.1:1", "e-1@127.0.0.1", "E!@127.0.0.1:1", NULL};
    for (size_t i = 0; i < MU_COUNT(wrong); i++)
        assert_fails(mu_endpoint_open_address(two.near, wrong[i], &endpoint), MU_INVALID_ARGUMENT,
                     "not a listener's address");
    assert_fails(mu_endpoint_open(two.near, "127.0.0.1", 0, &endpoint), MU_INVALID_ARGUMENT,
                 "port");
    assert_fails(mu_endpoint_open_rank(two.near, 0, &endpoint), MU_FAILED_PRECONDITION,
                 "with a job");
}

TEST(ranks_that_reach_for_each_other_at_once_get_one_endpoint) {
    enum {
        RANKS = 4
    };
    create_job("all", RANKS, PATIENCE);
    mu_engine *engines[RANKS];
    mu_endpoint *ends[RANKS][RANKS];
    for (uint32_t rank = 0; rank < RANKS; rank++)
        engines[rank] = open_rank("all", rank);
    for (uint32_t low = 0; low < RANKS; low++)
        for (uint32_t high = low + 1; high < RANKS; high++) {
            ends[low][high] = reach(engines[low], high);
            ends[high][low] = reach(engines[high], low);
            assert_ok(mu_tag_send(ends[low][high], 1, "up", 3, NULL, NULL));
            assert_ok(mu_active_send(ends[high][low], NULL, "down", 5, NULL, NULL));
        }
    for (uint32_t low = 0; low < RANKS; low++)
        for (uint32_t high = low + 1; high < RANKS; high++) {
            expect_text(engines[high], ends[high][low], "up", low);
            AWAIT(engines[low], mu_active_probe(ends[low][high], NULL));
            assert_ptr_equal(reach(engines[low], high), ends[low][high]);
        }
    for (uint32_t rank = 0; rank < RANKS; rank++)
        assert_int_equal(engine_info(engines[rank]).endpoints, RANKS - 1);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        assert_ok(mu_engine_close(engines[rank]));
}

TEST(a_rank_is_waited_for_and_its_message_outlasts_it) {
    create_job("late", 2, PATIENCE);
    mu_engine *early = open_rank("late", 1);
    mu_transfer *send = start_send(reach(early, 0), 1, "hello", 6);
    assert_fails(mu_transfer_wait(send, 0.05, NULL), MU_DEADLINE_EXCEEDED, "goes on");
    mu_engine *late = open_rank("late", 0);
    assert_ok(finish(send, NULL));
    assert_ok(mu_engine_close(early));
    expect_text(late, reach(late, 1), "hello", 1);
    assert_ok(mu_engine_close(late));
}

TEST(a_rank_that_never_comes_is_named) {
    create_job("lonely", 2, 1);
    mu_engine *engine = open_rank("lonely", 0);
    mu_endpoint *endpoint = NULL;
    assert_fails(mu_endpoint_open_rank(engine, 0, &endpoint), MU_INVALID_ARGUMENT,
                 "not another of the 2 ranks");
    assert_fails(mu_endpoint_open_rank(engine, 2, &endpoint), MU_INVALID_ARGUMENT,
                 "not another of the 2 ranks");
    assert_fails(finish(start_send(reach(engine, 1), 1, NULL, 0), NULL), MU_DEADLINE_EXCEEDED,
                 "rank 1 of job 'lonely' did not connect within 1 s: it has no engine open");
    assert_ok(mu_engine_close(engine));
    mu_engine_options options = {sizeof options, .job = "nowhere"};
    assert_fails(mu_engine_open(admin(), &options, &engine), MU_NOT_FOUND, "no job 'nowhere'");
}

TEST(an_engine_with_a_job_cannot_reach_one_without) {
    create_job("apart", 2, PATIENCE);
    DUO(two);
    mu_engine *rank = open_rank("apart", 0);
    mu_endpoint *endpoint = NULL;
    assert_ok(mu_endpoint_open_address(rank, mu_listener_address(two.listener), &endpoint));
    assert_fails(finish(start_send(endpoint, 1, NULL, 0), NULL), MU_PERMISSION_DENIED, "same job");
    assert_ok(mu_engine_close(rank));
}

TEST(peers_go_on_without_the_coordinator_and_find_each_other_after_its_restart) {
    create_job("hardy", 3, PATIENCE);
    mu_engine *engines[] = {open_rank("hardy", 0), open_rank("hardy", 1), open_rank("hardy", 2)};
    deliver(reach(engines[0], 1), 1, "before", 7);
    stop_coordinator();
    deliver(reach(engines[0], 1), 1, "during", 7);
    mu_transfer *send = start_send(reach(engines[0], 2), 1, "after", 6);
    restart_coordinator();
    assert_ok(finish(send, NULL));
    expect_text(engines[2], NULL, "after", 0);
    for (size_t i = 0; i < MU_COUNT(engines); i++)
        assert_ok(mu_engine_close(engines[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        both_ways(an_endpoint_from_a_host_and_port_is_usable_before_it_has_connected),
        one_way(one_end_that_wants_tls_is_enough),
        both_ways(what_was_sent_before_a_close_is_delivered_and_each_callback_fires_once),
        both_ways(a_message_gets_out_of_an_engine_that_is_closed_at_once),
        both_ways(a_flush_succeeds_if_the_peer_had_everything_before_it_closed),
        one_way(closing_an_engine_says_if_a_message_was_never_taken),
        one_way(a_flush_of_the_engine_tells_of_each_loss_once),
        one_way(closing_an_engine_says_if_a_message_was_turned_down),
        one_way(a_flush_that_was_given_up_leaves_a_loss_for_the_next),
        both_ways(a_closed_listener_frees_its_port_and_keeps_its_endpoints),
        one_way(a_listener_can_turn_a_peer_away),
        one_way(an_address_leads_to_its_own_engine_or_nowhere),
        both_ways(ranks_that_reach_for_each_other_at_once_get_one_endpoint),
        one_way(a_rank_is_waited_for_and_its_message_outlasts_it),
        one_way(a_rank_that_never_comes_is_named),
        one_way(an_engine_with_a_job_cannot_reach_one_without),
        one_way(peers_go_on_without_the_coordinator_and_find_each_other_after_its_restart),
    };
    return cmocka_run_group_tests(tests, open_site, close_site);
}
