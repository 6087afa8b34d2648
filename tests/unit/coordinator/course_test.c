#include "support/testing.h"

#include <string.h>

#include "coordinator/training/course.h"

enum {
    LINEAGE = 7,
    MOST = 8
};

typedef struct rig {
    mu_run_settings settings;
    mu_course course;
    mu_time now;
    mu_trainer_entry *trainers[MOST];
    char awaited[512];
} rig;

static void rig_clear(rig *run) {
    for (mu_ballot *ballot; (ballot = mu_course_dequeue(&run->course));)
        free(ballot);
    mu_crew_clear(&run->course.crew);
}

static void open_rig(rig *run, mu_pb_run_settings message) {
    message.name = "r";
    mu_run_settings given = mu_settings_from_message(&message);
    assert_ok(mu_settings_resolve(&given, &run->settings));
    mu_course_init(&run->course, &run->settings, 0);
    mu_course_begin(&run->course, LINEAGE, 0, 0, 0);
}

#define RIG(...)                        \
    MU_SCOPED(rig_clear) rig run = {0}; \
    open_rig(&run, MU_PB(run_settings, __VA_ARGS__))

static mu_run_state pass(rig *run, double seconds) {
    run->now += mu_span_of(seconds);
    mu_course_advance(&run->course, run->now);
    mu_course_describe_wait(&run->course, run->awaited, sizeof run->awaited);
    return mu_course_state(&run->course);
}

static void join(rig *run, size_t who) {
    char name[] = {(char)('a' + who), '\0'};
    assert_ok(mu_crew_join(&run->course.crew, &(mu_identity){0},
                           &MU_PB(join_run_request, .name = name, .client = 1), run->now,
                           &run->trainers[who]));
    if (run->course.started)
        run->trainers[who]->state = MU_TRAINER_ACTIVE;
    pass(run, 0);
}

static void join_all(rig *run, size_t count) {
    for (size_t who = 0; who < count; who++)
        join(run, who);
}

static void leave(rig *run, size_t who) {
    mu_trainer_depart(run->trainers[who], MU_TRAINER_DISCONNECTED, run->now);
    pass(run, 0);
}

static mu_status push(rig *run, size_t who, uint64_t base) {
    MU_TRY(mu_course_check_push(
        &run->course, run->trainers[who],
        &MU_PB(push_header, .lineage = LINEAGE, .base_step = base, .samples = 1)));
    mu_ballot *ballot = NULL;
    MU_TRY(MU_NEW(ballot));
    ballot->shard = run->trainers[who]->shard;
    mu_course_enqueue(&run->course, ballot);
    pass(run, 0);
    return MU_OK;
}

typedef struct shards {
    char text[64];
} shards;

/* Makes a step if one is due, and gives the shards of its pushes as digits. */
static shards step(rig *run) {
    shards out = {0};
    mu_list ballots;
    mu_list_init(&ballots);
    if (mu_course_begin_step(&run->course, &ballots))
        mu_course_end_step(&run->course, true, run->now);
    size_t count = 0;
    for (mu_list *link; (link = mu_list_pop(&ballots));) {
        mu_ballot *ballot = MU_OWNER(link, mu_ballot, link);
        out.text[count++] = (char)('0' + ballot->shard);
        free(ballot);
    }
    pass(run, 0);
    return out;
}

static void assert_steps(rig *run, const char *expected) {
    shards made = step(run);
    assert_string_equal(made.text, expected);
}

TEST(a_run_waits_for_its_trainers_and_fails_without_them) {
    RIG(.min_workers = 2, .start_timeout = 10);
    join(&run, 0);
    assert_int_equal(pass(&run, 9), MU_RUN_WAITING);
    assert_string_equal(run.awaited, "1 more of the 2 trainers that it needs");
    assert_int_equal(pass(&run, 1), MU_RUN_FAILED);
    assert_fails(run.course.failure, MU_DEADLINE_EXCEEDED, "waited 10 s in vain for 1 more");
    assert_ok(mu_course_resume(&run.course, run.now));
    assert_int_equal(pass(&run, 9), MU_RUN_WAITING);
    join(&run, 1);
    assert_int_equal(pass(&run, 0), MU_RUN_RUNNING);
}

TEST(an_admin_starts_a_run_with_whoever_is_there) {
    RIG(.min_workers = 3, .manual_start = true);
    join_all(&run, 3);
    assert_int_equal(pass(&run, 1e6), MU_RUN_WAITING);
    assert_string_equal(run.awaited, "an admin to start it");
    leave(&run, 2);
    assert_ok(mu_course_start(&run.course, run.now));
    assert_int_equal(pass(&run, 0), MU_RUN_RUNNING);
    assert_ok(push(&run, 0, 0));
    assert_ok(push(&run, 1, 0));
    assert_steps(&run, "01");
}

TEST(a_step_waits_for_every_trainer_and_sums_by_shard) {
    RIG(.min_workers = 3);
    join_all(&run, 3);
    assert_ok(push(&run, 2, 0));
    assert_ok(push(&run, 0, 0));
    assert_fails(push(&run, 0, 0), MU_ABORTED, "no further push from shard 0");
    assert_steps(&run, "");
    assert_string_equal(run.awaited, "a push from 'b'");
    assert_ok(push(&run, 1, 0));
    assert_steps(&run, "012");
    assert_fails(push(&run, 1, 0), MU_ABORTED, "stale");
    assert_fails(push(&run, 1, 2), MU_INVALID_ARGUMENT, "the run is at 1");
}

TEST(a_quorum_steps_at_the_deadline_or_after_a_dropout) {
    RIG(.min_workers = 3, .quorum = 2, .round_timeout = 5);
    join_all(&run, 3);
    assert_ok(push(&run, 0, 0));
    assert_ok(push(&run, 2, 0));
    pass(&run, 4.9);
    assert_steps(&run, "");
    pass(&run, 0.1);
    assert_steps(&run, "02");

    assert_ok(push(&run, 0, 1));
    assert_ok(push(&run, 1, 1));
    leave(&run, 2);
    assert_steps(&run, "01");

    leave(&run, 1);
    assert_ok(push(&run, 0, 2));
    pass(&run, 1000);
    assert_steps(&run, "");
    assert_string_equal(run.awaited, "1 more trainer for a quorum of 2");
}

TEST(fewer_trainers_than_pushes_take_turns) {
    RIG(.min_workers = 2, .pushes_per_step = 4);
    join_all(&run, 2);
    assert_int_equal(mu_course_share(&run.course).each, 2);
    for (size_t i = 0; i < 4; i++) {
        assert_steps(&run, "");
        assert_ok(push(&run, 1 - i % 2, 0));
    }
    assert_int_equal(mu_course_share(&run.course).each, 0);
    assert_fails(push(&run, 0, 0), MU_ABORTED, "stale");
    assert_steps(&run, "0011");
}

/* Lets each trainer in turn push all that is wanted of it. */
static void push_greedily(rig *run, const char *order) {
    for (; *order; order++) {
        size_t who = (size_t)(*order - '0');
        while (mu_course_wants(&run->course, run->trainers[who], mu_course_share(&run->course)))
            assert_ok(push(run, who, run->course.step));
    }
}

TEST(uneven_turns_go_to_the_lowest_shards_whoever_is_fastest) {
    RIG(.min_workers = 3, .pushes_per_step = 4, .quorum = 1);
    join_all(&run, 3);
    push_greedily(&run, "210");
    assert_steps(&run, "0012");
    push_greedily(&run, "012");
    assert_steps(&run, "0012");
    leave(&run, 0);
    leave(&run, 2);
    push_greedily(&run, "1");
    assert_steps(&run, "1111");
}

TEST(the_wait_for_an_admin_does_not_use_up_the_start_timeout) {
    RIG(.manual_start = true, .start_timeout = 10);
    join(&run, 0);
    run.now += 100 * MU_SECOND;
    leave(&run, 0);
    assert_int_equal(pass(&run, 9), MU_RUN_WAITING);
    assert_int_equal(pass(&run, 1), MU_RUN_FAILED);
}

TEST(staleness_counts_the_pushes_that_are_ahead_in_the_queue) {
    RIG(.asynchronous = true, .max_staleness = 2, .total_steps = 4);
    join_all(&run, 4);
    for (size_t who = 3; who > 0; who--)
        assert_ok(push(&run, who, 0));
    assert_fails(push(&run, 0, 0), MU_ABORTED, "allows a gap of 2");
    assert_steps(&run, "3");
    assert_ok(push(&run, 0, 1));
    assert_fails(push(&run, 3, 1), MU_ABORTED, "last step");
}

TEST(a_paused_run_keeps_its_pushes_and_its_deadline) {
    RIG(.min_workers = 2, .quorum = 1, .round_timeout = 5);
    join_all(&run, 2);
    assert_ok(mu_course_pause(&run.course, run.now));
    assert_ok(push(&run, 0, 0));
    assert_int_equal(pass(&run, 100), MU_RUN_PAUSED);
    assert_int_equal(mu_course_share(&run.course).each, 0);
    assert_ok(mu_course_resume(&run.course, run.now));
    pass(&run, 4);
    assert_steps(&run, "");
    pass(&run, 1);
    assert_steps(&run, "0");
}

TEST(a_restarted_run_waits_a_while_for_all_that_it_had) {
    RIG(.heartbeat_timeout = 10);
    mu_course_begin(&run.course, LINEAGE, 20, 3, 0);
    join_all(&run, 2);
    assert_int_equal(pass(&run, 14), MU_RUN_WAITING);
    assert_string_equal(run.awaited, "1 more of the 3 trainers that it had");
    assert_int_equal(pass(&run, 1), MU_RUN_RUNNING);
}

static void assert_shards_differ(const rig *run) {
    unsigned taken = 0;
    for (size_t i = 0; i < run->course.crew.count; i++) {
        const mu_trainer_entry *trainer = run->course.crew.trainers[i];
        unsigned bit = (unsigned)mu_trainer_is_connected(trainer) << trainer->shard;
        assert_false(taken & bit);
        taken |= bit;
    }
}

static void act_at_random(rig *run, uint64_t *seed, size_t *counted) {
    size_t who = test_random(seed) % MOST;
    const mu_trainer_entry *trainer = run->trainers[who];
    uint64_t luck = test_random(seed) % 16;
    if (!trainer || !mu_trainer_is_connected(trainer))
        join(run, who);
    else if (luck == 0)
        leave(run, who);
    else if (luck == 1)
        pass(run, 400);
    else
        *counted += !mu_failed(push(run, who, run->course.step - (run->course.step && luck == 2)));
}

TEST(under_churn_every_counted_push_is_in_one_step_and_nothing_waits_unexplained) {
    for (uint64_t trial = 0; trial < 48; trial++) {
        uint64_t seed = trial;
        RIG(.min_workers = (uint32_t)(1 + trial % 4), .pushes_per_step = (uint32_t)(trial % 3 * 3),
            .asynchronous = trial >= 24);
        size_t counted = 0;
        size_t summed = 0;
        for (int event = 0; event < 1000; event++) {
            act_at_random(&run, &seed, &counted);
            assert_shards_differ(&run);
            for (shards made; made = step(&run), *made.text; summed += strlen(made.text))
                for (size_t i = 1; made.text[i]; i++)
                    assert_true(made.text[i - 1] <= made.text[i]);
            assert_true(*run.awaited);
        }
        assert_int_equal(counted, summed + run.course.queued);
        assert_true(run.course.step > 20);
    }
}

TEST(a_restarted_run_that_no_admin_has_started_had_no_trainers_to_wait_for) {
    RIG(.manual_start = true, .heartbeat_timeout = 10);
    mu_course_begin(&run.course, LINEAGE, 20, 3, 0);
    join(&run, 0);
    assert_int_equal(pass(&run, 100), MU_RUN_WAITING);
    assert_string_equal(run.awaited, "an admin to start it");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_waits_for_its_trainers_and_fails_without_them),
        cmocka_unit_test(an_admin_starts_a_run_with_whoever_is_there),
        cmocka_unit_test(a_step_waits_for_every_trainer_and_sums_by_shard),
        cmocka_unit_test(a_quorum_steps_at_the_deadline_or_after_a_dropout),
        cmocka_unit_test(fewer_trainers_than_pushes_take_turns),
        cmocka_unit_test(uneven_turns_go_to_the_lowest_shards_whoever_is_fastest),
        cmocka_unit_test(the_wait_for_an_admin_does_not_use_up_the_start_timeout),
        cmocka_unit_test(staleness_counts_the_pushes_that_are_ahead_in_the_queue),
        cmocka_unit_test(a_paused_run_keeps_its_pushes_and_its_deadline),
        cmocka_unit_test(a_restarted_run_waits_a_while_for_all_that_it_had),
        cmocka_unit_test(
            under_churn_every_counted_push_is_in_one_step_and_nothing_waits_unexplained),
        cmocka_unit_test(a_restarted_run_that_no_admin_has_started_had_no_trainers_to_wait_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
