/* muster/group.h: test-c-group LIBRARY, as the admin of two workers that each have 2 CPUs. */
#include "support/testing.h"

#include <semaphore.h>
#include <signal.h>
#include <string.h>

#include <muster/group.h>

#include "base/memory.h"
#include "base/strings.h"
#include "base/text.h"
#include "base/thread.h"

static mu_cluster *cluster;
static const char *library;

MU_DEFINE_DROP(mu_group, mu_group_destroy);
MU_DEFINE_DROP(mu_future, mu_future_release);

#define OPTIONS(...) (&(mu_group_options){.size = sizeof(mu_group_options), __VA_ARGS__})
#define COMMAND(...) ((const char *[]){__VA_ARGS__, NULL})

static mu_group *group_of(uint32_t count) {
    mu_group *group = NULL;
    assert_ok(mu_group_create(
        cluster,
        OPTIONS(.library = library, .num_workers = count, .placement = MU_PLACEMENT_SPREAD),
        &group));
    return group;
}

static mu_member_metadata member_of(mu_group *group, size_t index) {
    mu_member_metadata member = {.size = sizeof member};
    assert_ok(mu_group_member(group, index, &member));
    return member;
}

static pid_t pid_of(mu_group *group, size_t index) {
    return (pid_t)member_of(group, index).pid;
}

static long take_number(mu_result result) {
    long number = strtol(result.data, NULL, 10);
    free(result.data);
    return number;
}

static long ask(mu_group *group, size_t index, const char *function) {
    mu_result result;
    assert_ok(mu_group_execute_single(group, index, function, NULL, 0, &result));
    return take_number(result);
}

TEST(results_follow_the_members_through_adding_removing_and_sorting) {
    MU_SCOPED(mu_group_drop) mu_group *group = group_of(3);
    pid_t first = pid_of(group, 0);
    pid_t second = pid_of(group, 1);
    pid_t third = pid_of(group, 2);
    assert_ok(mu_group_sort_workers_by_node_id_and_gpu_id(group, member_of(group, 1).node_id));
    assert_ok(mu_group_add_workers(group, 1));
    assert_ok(mu_group_remove_workers(group, (size_t[]){1}, 1, 5));
    assert_int_equal(kill(first, 0), -1);
    mu_result results[3];
    assert_int_equal(mu_group_len(group), 3);
    assert_ok(mu_group_execute(group, "pid", NULL, 0, results, 3));
    assert_int_equal(take_number(results[0]), second);
    assert_int_equal(take_number(results[1]), third);
    assert_int_equal(take_number(results[2]), pid_of(group, 2));
    assert_string_equal(member_of(group, 0).node_ip, "127.0.0.1");
}

TEST(calls_whose_futures_were_released_still_run_once_and_state_lasts_until_a_shutdown) {
    MU_SCOPED(mu_group_drop) mu_group *group = group_of(1);
    for (int i = 0; i < 100; i++) {
        MU_SCOPED(mu_future_drop) mu_future *future = NULL;
        assert_ok(mu_group_execute_single_async(group, 0, "count", NULL, 0, &future));
    }
    assert_int_equal(ask(group, 0, "count"), 101);
    assert_fails(mu_group_start(group), MU_FAILED_PRECONDITION, "started already");
    mu_group_shutdown(group, 5);
    mu_result result;
    assert_int_equal(mu_group_len(group), 0);
    assert_fails(mu_group_execute(group, "count", NULL, 0, &result, 1), MU_FAILED_PRECONDITION,
                 "shut down");
    assert_ok(mu_group_start(group));
    assert_int_equal(ask(group, 0, "count"), 1);
}

TEST(large_arguments_and_results_arrive_whole) {
    MU_SCOPED(mu_group_drop) mu_group *group = group_of(2);
    MU_SCOPED(mu_free_drop) uint8_t *bytes = NULL;
    const size_t size = 9 * MU_MIB + 1;
    assert_ok(MU_NEW_ARRAY(bytes, size));
    uint64_t seed = 1;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)test_random(&seed);
    mu_result there[2];
    assert_ok(mu_group_execute(group, "reverse", bytes, size, there, 2));
    for (size_t i = 0; i < 2; i++) {
        mu_result back;
        assert_ok(mu_group_execute_single(group, i, "reverse", there[i].data, size, &back));
        assert_int_equal(((uint8_t *)there[i].data)[0], bytes[size - 1]);
        assert_int_equal(back.size, size);
        assert_int_equal(memcmp(back.data, bytes, size), 0);
        free(there[i].data);
        free(back.data);
    }
}

TEST(the_first_failure_comes_while_others_are_stuck) {
    MU_SCOPED(mu_group_drop) mu_group *group = group_of(2);
    pid_t refuser = pid_of(group, 1);
    mu_future *futures[2];
    assert_ok(
        mu_group_execute_async(group, "stall_or_refuse", &refuser, sizeof refuser, futures, 2));
    assert_fails(mu_futures_wait(futures, 2, 0), MU_NOT_FOUND, "rank 1 (pid ");
    assert_fails(mu_futures_wait(futures + 1, 1, 0), MU_NOT_FOUND, "not today");
    assert_fails(mu_futures_wait(futures, 1, 0.01), MU_DEADLINE_EXCEEDED, "");
    mu_group_shutdown(group, 0.05);
    assert_fails(mu_futures_wait(futures, 1, 0), MU_ABORTED, "SIGKILL");
    mu_future_release(futures[1]);
    mu_group_drop(&group);
    mu_future_release(futures[0]);
}

TEST(a_crash_or_a_wrong_call_spares_the_rest) {
    MU_SCOPED(mu_group_drop) mu_group *group = group_of(2);
    mu_result results[2];
    assert_fails(mu_group_execute_single(group, 0, "crash", NULL, 0, results), MU_ABORTED,
                 "was killed by SIGKILL");
    assert_fails(mu_group_execute_single(group, 1, "absent", NULL, 0, results), MU_NOT_FOUND,
                 "has no function 'absent'");
    assert_fails(mu_group_execute_single(group, 2, "pid", NULL, 0, results), MU_OUT_OF_RANGE,
                 "out of range");
    assert_fails(mu_group_execute(group, "pid", NULL, 0, results, 1), MU_INVALID_ARGUMENT, "2");
    assert_int_equal(mu_group_running(group), 1);
    assert_int_equal(ask(group, 1, "count"), 1);
}

static void collect(void *context, uint32_t rank, int fd, const char *bytes, size_t size) {
    mu_list_text *said = context;
    mu_text_append(said->text, sizeof said->text, "%u/%d/%.*s", rank, fd, (int)size, bytes);
}

TEST(a_command_gives_its_output_and_its_exit_status) {
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    mu_list_text said = {""};
    assert_ok(mu_group_create(cluster,
                              OPTIONS(.command = COMMAND("sh", "-c", "echo $WORD >&2; exit 5"),
                                      .variables = COMMAND("WORD=hello"), .output = collect,
                                      .context = &said),
                              &group));
    int exit_status = 0;
    assert_fails(mu_group_wait(group, 0, &exit_status), MU_ABORTED, "exited with status 5");
    assert_int_equal(exit_status, 5);
    assert_string_equal(said.text, "0/2/hello\n");
    assert_ok(mu_group_remove_workers(group, (size_t[]){0}, 1, 0));
    assert_ok(mu_group_wait(group, 0, NULL));
}

TEST(a_reservation_keeps_others_out_until_it_is_released) {
    const mu_resource two = {"CPU", 2};
    mu_reservation_options options = {sizeof options, 2, &two, 1, .timeout_s = 10};
    mu_reservation *reservation = NULL;
    assert_ok(mu_reservation_create(cluster, &options, &reservation));
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    assert_fails(mu_group_create(cluster, OPTIONS(.library = library, .timeout_s = 0.05), &group),
                 MU_RESOURCE_EXHAUSTED, "short of 1 CPU");
    assert_ok(mu_group_create(cluster, OPTIONS(.library = library, .placement_group = reservation),
                              &group));
    size_t count = 0;
    assert_true(mu_group_get_resources_per_worker(group, &count)->amount == 2 && count == 1);
    mu_reservation_release(reservation);
    MU_SCOPED(mu_group_drop) mu_group *other = group_of(2);
    assert_int_equal(ask(group, 0, "count"), 1);
}

static void *add_too_many(void *group) {
    assert_fails(mu_group_add_workers(group, 100), MU_CANCELLED, "shut down");
    return NULL;
}

static void note_waiting(void *semaphore, const char *shortfall) {
    if (strstr(shortfall, "100 slots"))
        sem_post(semaphore);
}

TEST(a_shutdown_ends_an_add_that_waits_in_another_thread) {
    MU_SCOPED(sem_destroy) sem_t waiting;
    sem_init(&waiting, 0, 0);
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    assert_ok(mu_group_create(
        cluster,
        OPTIONS(.library = library, .timeout_s = 600, .waiting = note_waiting, .context = &waiting),
        &group));
    pthread_t adder;
    assert_ok(mu_thread_start("adder", add_too_many, group, &adder));
    sem_wait(&waiting);
    mu_group_shutdown(group, 0);
    pthread_join(adder, NULL);
    assert_int_equal(mu_group_len(group), 0);
}

TEST(bad_options_are_named) {
    mu_group *group = NULL;
    assert_fails(mu_group_create(cluster, OPTIONS(.num_workers = 1), &group), MU_INVALID_ARGUMENT,
                 "command");
    assert_fails(mu_group_create(cluster, OPTIONS(.library = "/absent.so"), &group), MU_NOT_FOUND,
                 "cannot load /absent.so");
    assert_fails(mu_group_create(cluster,
                                 OPTIONS(.library = library, .resource_count = 1,
                                         .resources_per_worker = &(mu_resource){"GPU", -1}),
                                 &group),
                 MU_INVALID_ARGUMENT, "must not be negative");
    assert_null(group);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_follow_the_members_through_adding_removing_and_sorting),
        cmocka_unit_test(
            calls_whose_futures_were_released_still_run_once_and_state_lasts_until_a_shutdown),
        cmocka_unit_test(large_arguments_and_results_arrive_whole),
        cmocka_unit_test(the_first_failure_comes_while_others_are_stuck),
        cmocka_unit_test(a_crash_or_a_wrong_call_spares_the_rest),
        cmocka_unit_test(a_command_gives_its_output_and_its_exit_status),
        cmocka_unit_test(a_reservation_keeps_others_out_until_it_is_released),
        cmocka_unit_test(a_shutdown_ends_an_add_that_waits_in_another_thread),
        cmocka_unit_test(bad_options_are_named),
    };
    if (argc != 2 || mu_failed(mu_connect(NULL, &cluster)))
        return 2;
    library = argv[1];
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    mu_cluster_close(cluster);
    return failures;
}
