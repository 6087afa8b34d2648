#include "kernels/pool.h"

#include <dirent.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "support/testing.h"

enum {
    THREADS = 4,
    MOST_TASKS = 70,
};

typedef void (*runner)(mu_pool *pool, size_t count, mu_pool_task task, void *context);

static const runner runners[] = {mu_pool_run, mu_pool_run_ranges};

/* The counts are not atomic, so ThreadSanitizer sees any run that fails to order them. */
typedef struct tally {
    size_t by_index[MOST_TASKS];
    size_t by_thread[THREADS];
} tally;

static void count_task(void *context, size_t index, uint32_t thread) {
    tally *counts = context;
    counts->by_index[index]++;
    counts->by_thread[thread]++;
}

static void check_run(mu_pool *pool, runner run, size_t count) {
    tally counts = {0};
    run(pool, count, count_task, &counts);
    for (size_t i = 0; i < MOST_TASKS; i++)
        assert_int_equal(counts.by_index[i], i < count);
    size_t total = 0;
    for (uint32_t thread = 0; thread < mu_pool_threads(pool); thread++)
        total += counts.by_thread[thread];
    assert_int_equal(total, count);
}

TEST(each_task_runs_once) {
    uint64_t seed = 1;
    for (uint32_t threads = 1; threads <= THREADS; threads++) {
        MU_SCOPED(mu_pool_drop) mu_pool *pool = NULL;
        assert_ok(mu_pool_create(threads, &pool));
        for (size_t round = 0; round < 2000; round++) {
            if (test_random(&seed) % 8 == 0)
                (test_random(&seed) % 2 ? mu_pool_rouse : mu_pool_rest)(pool);
            check_run(pool, runners[round % 2], test_random(&seed) % MOST_TASKS);
        }
    }
}

/* Ends only once every thread is inside a task. */
static void meet_task(void *context, size_t index, uint32_t thread) {
    (void)index;
    atomic_uint *present = context;
    atomic_fetch_or(present, 1U << thread);
    while (atomic_load(present) != (1U << THREADS) - 1)
        sched_yield();
}

TEST(every_thread_takes_part) {
    MU_SCOPED(mu_pool_drop) mu_pool *pool = NULL;
    assert_ok(mu_pool_create(THREADS, &pool));
    for (size_t i = 0; i < MU_COUNT(runners); i++) {
        atomic_uint present = 0;
        runners[i](pool, THREADS, meet_task, &present);
        assert_int_equal(present, (1U << THREADS) - 1);
    }
}

/* The first task ends only after all the others, including the rest of its own range. */
static void stall_task(void *context, size_t index, uint32_t thread) {
    (void)thread;
    atomic_size_t *done = context;
    while (index == 0 && atomic_load(done) < MOST_TASKS - 1)
        sched_yield();
    atomic_fetch_add(done, 1);
}

TEST(a_stalled_thread_holds_up_only_its_own_task) {
    MU_SCOPED(mu_pool_drop) mu_pool *pool = NULL;
    assert_ok(mu_pool_create(2, &pool));
    for (size_t i = 0; i < MU_COUNT(runners); i++) {
        atomic_size_t done = 0;
        runners[i](pool, MOST_TASKS, stall_task, &done);
        assert_int_equal(done, MOST_TASKS);
    }
}

/* A thread that polls counts as running, even while it yields. */
static bool is_running(const char *thread) {
    mu_path path;
    assert_ok(mu_path_format(&path, "/proc/self/task/%s/stat", thread));
    FILE *file = fopen(path.text, "r");
    char state = 0;
    if (file) {
        assert_int_equal(fscanf(file, "%*s (%*[^)]) %c", &state), 1);
        fclose(file);
    }
    return state == 'R';
}

static size_t count_running(void) {
    size_t count = 0;
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    for (const struct dirent *entry = NULL; threads && (entry = readdir(threads));)
        count += entry->d_name[0] != '.' && is_running(entry->d_name);
    if (threads)
        closedir(threads);
    return count;
}

TEST(idle_threads_fall_asleep_and_wake_again) {
    MU_SCOPED(mu_pool_drop) mu_pool *pool = NULL;
    assert_ok(mu_pool_create(THREADS, &pool));
    for (size_t roused = 0; roused < 2; roused++) {
        if (roused)
            mu_pool_rouse(pool);
        while (count_running() > 1)
            sched_yield();
        atomic_uint present = 0;
        mu_pool_run(pool, THREADS, meet_task, &present);
        assert_int_equal(present, (1U << THREADS) - 1);
    }
}

TEST(a_pool_needs_a_thread) {
    mu_pool *pool = NULL;
    assert_fails(mu_pool_create(0, &pool), MU_INVALID_ARGUMENT, "at least one thread");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(every_thread_takes_part),
        cmocka_unit_test(a_stalled_thread_holds_up_only_its_own_task),
        cmocka_unit_test(idle_threads_fall_asleep_and_wake_again),
        cmocka_unit_test(a_pool_needs_a_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
