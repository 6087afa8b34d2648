#include "rig.h"

#include <poll.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"

#define MOST_BYTES (64 * MU_MIB)

typedef enum mode {
    CALLER_POLLS,
    CALLER_BLOCKS,
    THREAD_POLLS,
    THREAD_BLOCKS,
    DESCRIPTOR
} mode;

static bool is_readable(int descriptor, int timeout_ms) {
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void settle(mu_engine *engine) {
    do
        mu_engine_progress(engine);
    while (!mu_engine_arm(engine));
}

static void await(mu_engine *engine, mode how, mu_transfer *transfer, mu_message_info *info) {
    mu_time deadline = mu_now() + PATIENCE * MU_SECOND;
    while (how == CALLER_POLLS && !mu_transfer_test(transfer, NULL, NULL) && mu_now() < deadline)
        if (!mu_engine_progress_once(engine))
            sched_yield();
    for (int descriptor = -1; how == DESCRIPTOR && mu_now() < deadline;) {
        assert_ok(mu_engine_descriptor(engine, &descriptor));
        settle(engine);
        if (mu_transfer_test(transfer, NULL, NULL))
            break;
        assert_true(is_readable(descriptor, PATIENCE * 1000));
    }
    assert_true(mu_now() < deadline);
    assert_ok(finish(transfer, info));
}

static void send_back(void *buffer, mu_status status, const mu_message_info *info) {
    assert_ok(status);
    assert_ok(mu_tag_send(info->peer, info->tag + 1, buffer, info->length, NULL, NULL));
}

static void make_round_trips(mode how) {
    static const size_t sizes[] = {0, 1, 4096, 65536, 65537, MU_MIB + 3, MOST_BYTES};
    bool threaded = how == THREAD_POLLS || how == THREAD_BLOCKS;
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(MOST_BYTES + MU_COUNT(sizes), how);
    MU_SCOPED(mu_free_drop) uint8_t *there = malloc(MOST_BYTES);
    MU_SCOPED(mu_free_drop) uint8_t *back = malloc(MOST_BYTES);
    MU_SCOPED(duo_close) duo two = {0};
    duo_open(&two, (mu_engine_options){.delayed_submission = how == THREAD_POLLS},
             (mu_engine_options){0});
    if (threaded)
        assert_ok(
            mu_engine_start_thread(two.near, &(mu_thread_options){sizeof(mu_thread_options),
                                                                  .polling = how == THREAD_POLLS}));
    for (size_t i = 0; i < MU_COUNT(sizes); i++) {
        mu_transfer_options echo = {sizeof echo, send_back, there};
        assert_ok(mu_tag_recv(two.far, NULL, 0, MU_ANY_TAG, there, MOST_BYTES, &echo, NULL));
        mu_transfer *reply =
            start_recv(two.near, two.to_far, i + 1, MU_EXACT_TAG, back, MOST_BYTES);
        mu_message_info info;
        await(two.near, how, start_send(two.to_far, i, sent + i, sizes[i]), &info);
        await(two.near, how, reply, &info);
        assert_int_equal(info.length, sizes[i]);
        assert_ptr_equal(info.peer, two.to_far);
        assert_true(memcmp(back, sent + i, sizes[i]) == 0);
    }
}

TEST(round_trips_polling_on_the_callers_thread) {
    make_round_trips(CALLER_POLLS);
}

TEST(round_trips_blocking_on_the_callers_thread) {
    make_round_trips(CALLER_BLOCKS);
}

TEST(round_trips_polling_on_the_progress_thread) {
    make_round_trips(THREAD_POLLS);
}

TEST(round_trips_blocking_on_the_progress_thread) {
    make_round_trips(THREAD_BLOCKS);
}

TEST(round_trips_in_a_loop_of_ones_own) {
    make_round_trips(DESCRIPTOR);
}

TEST(an_armed_descriptor_is_quiet_until_a_message_or_a_signal) {
    DUO(two);
    int descriptor = -1;
    assert_ok(mu_engine_descriptor(two.near, &descriptor));
    for (int round = 0; round < 2; round++) {
        int wakings = 0;
        do
            settle(two.near);
        while (is_readable(descriptor, 50) && ++wakings < 20);
        assert_in_range(wakings, 0, 19);
        if (round == 0)
            assert_ok(mu_tag_send(two.to_near, 1, "x", 1, NULL, NULL));
        else
            mu_engine_signal(two.near);
        assert_true(is_readable(descriptor, PATIENCE * 1000));
    }
    assert_true(mu_tag_probe(two.near, NULL, 1, MU_EXACT_TAG, NULL));
}

TEST(the_descriptor_is_quiet_while_the_thread_runs_and_tells_of_its_end) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    int descriptor = -1;
    assert_ok(mu_engine_descriptor(engine, &descriptor));
    settle(engine);
    assert_ok(mu_engine_start_thread(engine, NULL));
    assert_true(is_readable(descriptor, PATIENCE * 1000));
    settle(engine);
    assert_false(is_readable(descriptor, 0));
    mu_engine_stop_thread(engine);
    assert_true(is_readable(descriptor, 0));
    assert_ok(mu_engine_close(engine));
}

static void *signal_engine(void *engine) {
    mu_engine_signal(engine);
    return NULL;
}

TEST(a_wait_for_progress_ends_at_its_timeout_or_a_signal) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    for (int threaded = 0; threaded < 2; threaded++) {
        mu_time started = mu_now();
        assert_false(mu_engine_wait_progress(engine, 0.05));
        assert_true(mu_now() - started >= 50 * MU_MILLISECOND);
        pthread_t other;
        pthread_create(&other, NULL, signal_engine, engine);
        assert_true(mu_engine_wait_progress(engine, PATIENCE));
        pthread_join(other, NULL);
        mu_engine_signal(engine);
        assert_true(mu_engine_wait_progress(engine, PATIENCE));
        if (!threaded)
            assert_ok(mu_engine_start_thread(engine, NULL));
    }
    assert_ok(mu_engine_close(engine));
}

static void note_thread(void *out) {
    *(pthread_t *)out = pthread_self();
}

TEST(the_progress_thread_starts_stops_and_starts_again) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    for (int polling = 0; polling < 2; polling++) {
        pthread_t started = pthread_self();
        pthread_t called = pthread_self();
        pthread_t id;
        assert_false(mu_engine_thread_id(engine, &id));
        assert_ok(
            mu_engine_start_thread(engine, &(mu_thread_options){sizeof(mu_thread_options), polling,
                                                                note_thread, &started}));
        assert_fails(mu_engine_start_thread(engine, NULL), MU_FAILED_PRECONDITION, "already");
        assert_true(mu_engine_thread_is_running(engine) && mu_engine_thread_id(engine, &id));
        assert_true(pthread_equal(id, started) && !pthread_equal(id, pthread_self()));
        assert_int_equal(engine_info(engine).thread_polling, polling);
        assert_ok(mu_engine_call(engine, polling ? MU_BEFORE_PASS : MU_AFTER_PASS, note_thread,
                                 &called, PATIENCE));
        assert_true(pthread_equal(id, called));
        mu_engine_stop_thread(engine);
        assert_false(mu_engine_thread_is_running(engine));
    }
    assert_ok(mu_engine_close(engine));
}

static void stop_thread(void *engine) {
    mu_engine_stop_thread(engine);
}

TEST(a_callback_can_stop_the_progress_thread) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    assert_ok(mu_engine_start_thread(engine, NULL));
    assert_ok(mu_engine_call(engine, MU_BEFORE_PASS, stop_thread, engine, PATIENCE));
    AWAIT(engine, !mu_engine_thread_is_running(engine));
    assert_ok(mu_engine_close(engine));
}

typedef struct look {
    mu_transfer *transfer;
    bool ended;
} look;

static void look_at(void *context) {
    look *self = context;
    self->ended = mu_transfer_test(self->transfer, NULL, NULL);
}

TEST(a_delayed_submission_starts_between_the_calls_before_and_after_a_pass) {
    MU_SCOPED(duo_close) duo two = {0};
    duo_open(&two, (mu_engine_options){.delayed_submission = true}, (mu_engine_options){0});
    assert_true(mu_engine_delays_submission(two.near));
    assert_false(mu_engine_delays_submission(two.far));
    for (mu_moment moment = MU_BEFORE_PASS; moment <= MU_AFTER_PASS; moment++) {
        assert_ok(mu_tag_send(two.to_near, 1, NULL, 0, NULL, NULL));
        AWAIT(two.near, mu_tag_probe(two.near, NULL, 1, MU_EXACT_TAG, NULL));
        look seen = {.transfer = start_recv(two.near, NULL, 1, MU_EXACT_TAG, NULL, 0)};
        assert_false(mu_transfer_test(seen.transfer, NULL, NULL));
        assert_ok(mu_engine_call(two.near, moment, look_at, &seen, PATIENCE));
        assert_int_equal(seen.ended, moment == MU_AFTER_PASS);
        assert_ok(finish(seen.transfer, NULL));
    }
}

static void hold_up(void *context, mu_status status, const mu_message_info *info) {
    (void)status, (void)info;
    atomic_int *phase = context;
    for (*phase = 1; *phase == 1;)
        sched_yield();
}

TEST(a_call_that_has_not_begun_by_its_timeout_never_runs) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    atomic_int phase = 0;
    assert_ok(mu_engine_start_thread(engine, NULL));
    assert_ok(mu_engine_flush(
        engine, &(mu_transfer_options){sizeof(mu_transfer_options), hold_up, &phase}, NULL));
    AWAIT(engine, phase == 1);
    pthread_t ran = pthread_self();
    assert_fails(mu_engine_call(engine, MU_AFTER_PASS, note_thread, &ran, 0.02),
                 MU_DEADLINE_EXCEEDED, "cancelled");
    phase = 2;
    assert_ok(mu_engine_call(engine, MU_AFTER_PASS, note_thread, &(pthread_t){0}, PATIENCE));
    assert_true(pthread_equal(ran, pthread_self()));
    assert_ok(mu_engine_close(engine));
}

enum {
    THREADS = 4,
    EACH = 200
};

typedef struct talker {
    duo *two;
    uint64_t tag;
    int right;
} talker;

static void *talk(void *context) {
    talker *self = context;
    for (int i = 0; i < EACH; i++) {
        int there = -1;
        int back = -1;
        mu_transfer *reply =
            start_recv(self->two->near, NULL, self->tag, MU_EXACT_TAG, &back, sizeof back);
        assert_ok(finish(start_send(self->two->to_far, self->tag, &i, sizeof i), NULL));
        assert_ok(finish(
            start_recv(self->two->far, NULL, self->tag, MU_EXACT_TAG, &there, sizeof there), NULL));
        assert_ok(finish(start_send(self->two->to_near, self->tag, &there, sizeof there), NULL));
        assert_ok(finish(reply, NULL));
        self->right += back == i;
    }
    return NULL;
}

TEST(many_threads_submit_and_wait_at_once) {
    for (int delayed = 0; delayed < 2; delayed++) {
        MU_SCOPED(duo_close) duo two = {0};
        mu_engine_options options = {.delayed_submission = delayed};
        duo_open(&two, options, options);
        talker talkers[THREADS];
        pthread_t threads[THREADS];
        for (size_t i = 0; i < THREADS; i++) {
            talkers[i] = (talker){&two, i, 0};
            pthread_create(&threads[i], NULL, talk, &talkers[i]);
        }
        for (size_t i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
            assert_int_equal(talkers[i].right, EACH);
        }
    }
}

TEST(the_info_describes_the_configuration) {
    mu_engine *engine =
        open_engine((mu_engine_options){.tls_only = true, .max_message_bytes = 1000});
    mu_engine_info info = engine_info(engine);
    assert_true(!info.job && !info.shared_memory && !info.thread_running && *info.id == 'a');
    assert_true(info.peer_timeout_s == 40 && info.max_message_bytes == 1000);
    assert_true(info.unmatched_bytes == 64 * MU_MIB && info.eager_bytes == 64 * MU_KIB);
    assert_ok(mu_engine_close(engine));
    mu_engine_options hasty = {sizeof hasty, .peer_timeout_s = 1};
    assert_fails(mu_engine_open(admin(), &hasty, &engine), MU_INVALID_ARGUMENT, "at least 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        both_ways(round_trips_polling_on_the_callers_thread),
        both_ways(round_trips_blocking_on_the_callers_thread),
        both_ways(round_trips_polling_on_the_progress_thread),
        both_ways(round_trips_blocking_on_the_progress_thread),
        both_ways(round_trips_in_a_loop_of_ones_own),
        both_ways(an_armed_descriptor_is_quiet_until_a_message_or_a_signal),
        one_way(the_descriptor_is_quiet_while_the_thread_runs_and_tells_of_its_end),
        one_way(a_wait_for_progress_ends_at_its_timeout_or_a_signal),
        one_way(the_progress_thread_starts_stops_and_starts_again),
        one_way(a_callback_can_stop_the_progress_thread),
        one_way(a_delayed_submission_starts_between_the_calls_before_and_after_a_pass),
        one_way(a_call_that_has_not_begun_by_its_timeout_never_runs),
        both_ways(many_threads_submit_and_wait_at_once),
        one_way(the_info_describes_the_configuration),
    };
    return cmocka_run_group_tests(tests, open_site, close_site);
}
