#include "support/testing.h"

#include <pthread.h>
#include <sys/resource.h>

#include "rpc/runner.h"

enum {
    THREADS = 4,
    TASKS = 2000
};

typedef struct poster poster;

typedef struct numbered_task {
    mu_task task;
    poster *from;
    int number;
} numbered_task;

struct poster {
    mu_engine *engine;
    pthread_t thread;
    numbered_task tasks[TASKS];
    int ran;
};

static void run_in_order(mu_task *task) {
    numbered_task *numbered = MU_OWNER(task, numbered_task, task);
    assert_int_equal(numbered->from->ran++, numbered->number);
}

static void *post_all(void *context) {
    poster *from = context;
    for (int i = 0; i < TASKS; i++) {
        from->tasks[i] = (numbered_task){.task.run = run_in_order, .from = from, .number = i};
        mu_engine_post(from->engine, &from->tasks[i].task);
    }
    return NULL;
}

TEST(tasks_from_many_threads_all_run_in_their_order) {
    MU_SCOPED(mu_engine_drop) mu_engine *engine = NULL;
    MU_SCOPED(mu_free_drop) poster *posters = NULL;
    assert_ok(mu_engine_create(&engine));
    assert_ok(MU_NEW_ARRAY(posters, THREADS));
    for (int i = 0; i < THREADS; i++) {
        posters[i].engine = engine;
        assert_int_equal(pthread_create(&posters[i].thread, NULL, post_all, &posters[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        while (posters[i].ran < TASKS)
            mu_engine_step(engine, MU_NEVER);
        pthread_join(posters[i].thread, NULL);
    }
}

typedef struct alarm_clock {
    mu_timer timer;
    mu_time *latest;
    bool fired;
} alarm_clock;

static void ring_in_order(mu_timer *timer) {
    alarm_clock *clock = MU_OWNER(timer, alarm_clock, timer);
    assert_true(timer->when >= *clock->latest && timer->when <= mu_now());
    *clock->latest = timer->when;
    clock->fired = true;
}

TEST(timers_fire_in_order_and_never_early_unless_cancelled) {
    MU_SCOPED(mu_engine_drop) mu_engine *engine = NULL;
    assert_ok(mu_engine_create(&engine));
    alarm_clock clocks[60];
    mu_time latest = 0;
    mu_time start = mu_now();
    uint64_t seed = 5;
    for (size_t i = 0; i < MU_COUNT(clocks); i++) {
        clocks[i] = (alarm_clock){.timer.fire = ring_in_order, .latest = &latest};
        mu_timer_set(engine, &clocks[i].timer, MU_NEVER);
        mu_timer_set(engine, &clocks[i].timer,
                     start + (mu_time)(test_random(&seed) % 20) * MU_MILLISECOND);
        if (i % 3 == 0)
            mu_timer_cancel(&clocks[i].timer);
    }
    for (size_t i = 0; i < MU_COUNT(clocks); i++)
        while (i % 3 != 0 && !clocks[i].fired)
            mu_engine_step(engine, MU_NEVER);
    for (size_t i = 0; i < MU_COUNT(clocks); i += 3)
        assert_false(clocks[i].fired);
}

static void *run_engine(void *engine) {
    mu_engine_run(engine);
    return NULL;
}

TEST(one_engine_is_stopped_from_another_thread_and_its_neighbour_is_not) {
    MU_SCOPED(mu_engine_drop) mu_engine *first = NULL;
    MU_SCOPED(mu_engine_drop) mu_engine *second = NULL;
    assert_ok(mu_engine_create(&first));
    assert_ok(mu_engine_create(&second));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_engine, first), 0);
    mu_engine_stop(first);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_false(mu_engine_is_stopped(second));
}

typedef struct errand {
    mu_chore chore;
    pthread_t worked_on, finished_on;
    mu_status outcome;
} errand;

static mu_status work(mu_chore *chore) {
    MU_OWNER(chore, errand, chore)->worked_on = pthread_self();
    return MU_ERROR(MU_ABORTED, "as planned");
}

static void finish(mu_chore *chore, mu_status outcome) {
    MU_OWNER(chore, errand, chore)->finished_on = pthread_self();
    MU_OWNER(chore, errand, chore)->outcome = outcome;
}

TEST(a_chore_works_elsewhere_and_is_finished_before_its_runner_ends) {
    MU_SCOPED(mu_engine_drop) mu_engine *engine = NULL;
    mu_runner *runner = NULL;
    assert_ok(mu_engine_create(&engine));
    assert_ok(mu_runner_create(engine, "test", &runner));
    errand task = {.chore = {.work = work, .done = finish}};
    mu_runner_submit(runner, &task.chore);
    assert_int_equal(mu_runner_backlog(runner), 1);
    mu_runner_destroy(runner);
    assert_fails(task.outcome, MU_ABORTED, "as planned");
    assert_false(pthread_equal(task.worked_on, pthread_self()));
    assert_true(pthread_equal(task.finished_on, pthread_self()));
}

typedef struct deferral {
    mu_task task;
    mu_engine *engine;
    int *running;
    bool ran;
} deferral;

static void step_within(mu_task *task) {
    deferral *self = MU_OWNER(task, deferral, task);
    assert_int_equal(++*self->running, 1);
    mu_engine_step(self->engine, 0);
    --*self->running;
    self->ran = true;
}

TEST(deferred_tasks_may_step_and_never_overlap) {
    MU_SCOPED(mu_engine_drop) mu_engine *engine = NULL;
    assert_ok(mu_engine_create(&engine));
    int running = 0;
    deferral tasks[2];
    for (size_t i = 0; i < MU_COUNT(tasks); i++) {
        tasks[i] = (deferral){.task.run = step_within, .engine = engine, .running = &running};
        mu_engine_defer(engine, &tasks[i].task);
    }
    mu_engine_step(engine, 0);
    assert_true(tasks[0].ran && tasks[1].ran);
}

static void do_nothing(mu_task *task) {
    (void)task;
}

static long sleeps_so_far(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

TEST(an_idle_engine_does_not_hold_up_a_busy_one_that_is_stepped_with_it) {
    MU_SCOPED(mu_engine_drop) mu_engine *busy = NULL;
    MU_SCOPED(mu_engine_drop) mu_engine *idle = NULL;
    assert_ok(mu_engine_create(&busy));
    assert_ok(mu_engine_create(&idle));
    mu_task task = {.run = do_nothing};
    long before = sleeps_so_far();
    for (int i = 0; i < 1000; i++) {
        mu_engine_post(busy, &task);
        while (mu_list_is_linked(&task.link))
            mu_engine_step_both(busy, idle);
    }
    assert_in_range(sleeps_so_far() - before, 0, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_from_many_threads_all_run_in_their_order),
        cmocka_unit_test(timers_fire_in_order_and_never_early_unless_cancelled),
        cmocka_unit_test(one_engine_is_stopped_from_another_thread_and_its_neighbour_is_not),
        cmocka_unit_test(a_chore_works_elsewhere_and_is_finished_before_its_runner_ends),
        cmocka_unit_test(deferred_tasks_may_step_and_never_overlap),
        cmocka_unit_test(an_idle_engine_does_not_hold_up_a_busy_one_that_is_stepped_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
