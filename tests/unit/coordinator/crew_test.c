#include "support/testing.h"

#include <stdio.h>

#include "coordinator/training/crew.h"

#define CREW()                                            \
    mu_run_settings settings = {.size = sizeof settings}; \
    mu_run_default_settings(&settings, MU_ADAMW);         \
    settings.name = "r";                                  \
    MU_SCOPED(mu_crew_clear) mu_crew crew = {.settings = &settings}

#define WISH(who, ...) MU_PB(join_run_request, .name = (who), __VA_ARGS__)

static mu_status try_join(mu_crew *crew, mu_pb_join_run_request wish, mu_time now) {
    mu_trainer_entry *trainer = NULL;
    return mu_crew_join(crew, &(mu_identity){0}, &wish, now, &trainer);
}

static mu_trainer_entry *join(mu_crew *crew, char *name, mu_pb_trainer_profile profile) {
    mu_trainer_entry *trainer = NULL;
    assert_ok(mu_crew_join(crew, &(mu_identity){0}, &WISH(name, .client = 1, .profile = &profile),
                           0, &trainer));
    return trainer;
}

static void measure(mu_trainer_entry *trainer, uint64_t samples_per_second) {
    mu_trainer_count_push(trainer, trainer->pushes + 1,
                          &MU_PB(push_header, .samples = samples_per_second, .seconds = 1), 0);
}

TEST(a_shard_is_the_former_one_or_the_lowest_that_is_free) {
    CREW();
    mu_trainer_entry *a = join(&crew, "a", MU_PB(trainer_profile));
    mu_trainer_entry *b = join(&crew, "b", MU_PB(trainer_profile));
    assert_fails(
        try_join(&crew, WISH("c", .wish_case = MU_PB_JOIN_RUN_REQUEST_HAS_SHARD, .shard = 1), 0),
        MU_ALREADY_EXISTS, "shard 1 belongs to the live trainer 'b'");
    assert_int_equal(crew.count, 2);
    mu_trainer_depart(a, MU_TRAINER_DEAD, 0);
    mu_trainer_depart(b, MU_TRAINER_DEAD, 0);
    assert_int_equal(join(&crew, "b", MU_PB(trainer_profile))->shard, 1);
    assert_int_equal(join(&crew, "c", MU_PB(trainer_profile))->shard, 0);
    assert_int_equal(join(&crew, "a", MU_PB(trainer_profile))->shard, 2);
    assert_int_equal(mu_crew_shards(&crew), 3);
}

TEST(without_rejoining_only_a_mended_connection_comes_back) {
    CREW();
    settings.allow_rejoin = false;
    mu_trainer_entry *a = join(&crew, "a", MU_PB(trainer_profile));
    mu_trainer_depart(a, MU_TRAINER_DISCONNECTED, 0);
    assert_fails(try_join(&crew, WISH("a", .client = 2), 0), MU_FAILED_PRECONDITION,
                 "no rejoining");
    assert_fails(try_join(&crew, WISH("a", .client = 1), 31 * MU_SECOND), MU_FAILED_PRECONDITION,
                 "no rejoining");
    assert_ok(try_join(&crew, WISH("a", .client = 1), 29 * MU_SECOND));
}

TEST(silence_while_the_coordinator_slept_does_not_count) {
    CREW();
    mu_trainer_entry *a = join(&crew, "a", MU_PB(trainer_profile));
    mu_time due = mu_crew_death_of(&crew, a);
    mu_crew_wake(&crew, due, due + MU_MILLISECOND);
    assert_int_equal(mu_crew_death_of(&crew, a), 30 * MU_SECOND);
    mu_crew_wake(&crew, due, 100 * MU_SECOND);
    assert_int_equal(mu_crew_death_of(&crew, a), 130 * MU_SECOND);
}

TEST(a_full_run_refuses_and_then_forgets_one_that_has_gone) {
    CREW();
    settings.fixed_batch = true;
    char name[16];
    for (int i = 0; i < MU_MAX_TRAINERS; i++) {
        snprintf(name, sizeof name, "%d", i);
        join(&crew, name, MU_PB(trainer_profile));
    }
    assert_fails(try_join(&crew, WISH("late", .client = 1), 0), MU_RESOURCE_EXHAUSTED,
                 "at most 4096");
    mu_trainer_depart(crew.trainers[9], MU_TRAINER_DISCONNECTED, 0);
    assert_int_equal(join(&crew, "late", MU_PB(trainer_profile))->shard, 9);
    assert_int_equal(crew.count, MU_MAX_TRAINERS);
}

TEST(a_batch_follows_memory) {
    CREW();
    assert_int_equal(join(&crew, "a", MU_PB(trainer_profile))->batch_size, 32);
    assert_int_equal(
        join(&crew, "b", MU_PB(trainer_profile, .memory_bytes = 7 * MU_GIB))->batch_size, 32);
    assert_int_equal(join(&crew, "c", MU_PB(trainer_profile, .memory_bytes = MU_GIB))->batch_size,
                     8);
    mu_pb_trainer_profile large =
        MU_PB(trainer_profile, .memory_bytes = 4 * MU_GIB, .accelerator_memory_bytes = 80 * MU_GIB);
    assert_int_equal(join(&crew, "d", large)->batch_size, 128);
    large.max_batch_size = 50;
    assert_int_equal(join(&crew, "e", large)->batch_size, 50);
}

TEST(accumulation_follows_cores_until_speed_is_measured) {
    CREW();
    mu_trainer_entry *small = join(&crew, "small", MU_PB(trainer_profile, .cores = 2));
    mu_trainer_entry *large = join(&crew, "large", MU_PB(trainer_profile, .cores = 6));
    assert_int_equal(small->accumulation, 1);
    assert_int_equal(large->accumulation, 3);
    measure(small, 2000);
    measure(large, 1000);
    mu_crew_plan_batches(&crew);
    assert_int_equal(small->accumulation, 2);
    assert_int_equal(large->accumulation, 1);
    measure(small, 1000000);
    mu_crew_plan_batches(&crew);
    assert_int_equal(small->accumulation, settings.max_accumulation);
    settings.fixed_batch = true;
    mu_crew_plan_batches(&crew);
    assert_int_equal(small->accumulation, 1);
}

TEST(a_process_that_was_replaced_cannot_displace_its_successor) {
    CREW();
    mu_trainer_entry *a = join(&crew, "a", MU_PB(trainer_profile));
    assert_ok(try_join(&crew, WISH("a", .client = 2), 0));
    assert_ok(try_join(&crew, WISH("a", .client = 3), 0));
    mu_trainer_hear(a, 0);
    assert_fails(try_join(&crew, WISH("a", .client = 2), 0), MU_FAILED_PRECONDITION,
                 "another trainer has joined");
    mu_trainer_depart(a, MU_TRAINER_DISCONNECTED, 0);
    assert_fails(try_join(&crew, WISH("a", .client = 1), 0), MU_FAILED_PRECONDITION,
                 "another trainer has joined");
    assert_ok(try_join(&crew, WISH("a", .client = 3), 0));
}

TEST(a_join_that_no_call_follows_does_not_shut_out_the_process_before) {
    CREW();
    mu_trainer_entry *a = join(&crew, "a", MU_PB(trainer_profile));
    mu_trainer_hear(a, 0);
    assert_ok(try_join(&crew, WISH("a", .client = 2), 0));
    assert_ok(try_join(&crew, WISH("a", .client = 1), 0));
    mu_trainer_hear(a, 0);
    assert_ok(try_join(&crew, WISH("a", .client = 1), 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shard_is_the_former_one_or_the_lowest_that_is_free),
        cmocka_unit_test(without_rejoining_only_a_mended_connection_comes_back),
        cmocka_unit_test(silence_while_the_coordinator_slept_does_not_count),
        cmocka_unit_test(a_full_run_refuses_and_then_forgets_one_that_has_gone),
        cmocka_unit_test(a_batch_follows_memory),
        cmocka_unit_test(accumulation_follows_cores_until_speed_is_measured),
        cmocka_unit_test(a_process_that_was_replaced_cannot_displace_its_successor),
        cmocka_unit_test(a_join_that_no_call_follows_does_not_shut_out_the_process_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
