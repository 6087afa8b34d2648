#include "support/testing.h"

#include "coordinator/members/presence.h"

enum {
    TIMEOUT = 10
};

#define assert_state(worker, name) \
    assert_int_equal(mu_presence_state(&(worker)), MU_PB_WORKER_STATE_##name)

static mu_presence active_worker(void) {
    mu_presence worker = {0};
    assert_state(worker, DISCONNECTED);
    mu_presence_hello(&worker, true);
    mu_presence_dialled(&worker, true, 0);
    assert_state(worker, PENDING);
    assert_int_equal(mu_presence_heartbeat(&worker, 0), MU_EFFECT_ARRIVED);
    assert_state(worker, ACTIVE);
    return worker;
}

TEST(silence_kills_and_only_hello_revives) {
    mu_presence worker = active_worker();
    mu_presence_heartbeat(&worker, 5);
    assert_int_equal(mu_presence_tick(&worker, 14, TIMEOUT), MU_EFFECT_NONE);
    assert_int_equal(mu_presence_tick(&worker, 15, TIMEOUT), MU_EFFECT_GONE);
    assert_int_equal(mu_presence_heartbeat(&worker, 16), MU_EFFECT_NONE);
    assert_state(worker, DEAD);
    mu_presence_hello(&worker, false);
    assert_state(worker, PENDING);
}

TEST(a_worker_that_cannot_be_reached_stays_pending) {
    mu_presence worker = active_worker();
    assert_int_equal(mu_presence_hello(&worker, false), MU_EFFECT_NONE);
    assert_state(worker, ACTIVE);
    assert_int_equal(mu_presence_dialled(&worker, false, 1), MU_EFFECT_GONE);
    assert_int_equal(mu_presence_heartbeat(&worker, 2), MU_EFFECT_NONE);
    assert_state(worker, PENDING);
}

TEST(one_that_left_is_never_called_dead_and_comes_back_paused) {
    mu_presence worker = active_worker();
    worker.paused = true;
    assert_int_equal(mu_presence_leave(&worker), MU_EFFECT_GONE);
    mu_presence_tick(&worker, 100, TIMEOUT);
    assert_state(worker, DISCONNECTED);
    mu_presence_hello(&worker, true);
    mu_presence_dialled(&worker, true, 100);
    mu_presence_heartbeat(&worker, 100);
    assert_state(worker, PAUSED);
}

TEST(silence_while_the_coordinator_slept_does_not_count) {
    mu_presence worker = active_worker();
    mu_presence_excuse(&worker, 100, 103);
    assert_int_equal(mu_presence_tick(&worker, 109, TIMEOUT), MU_EFFECT_NONE);
    assert_int_equal(mu_presence_tick(&worker, 110, TIMEOUT), MU_EFFECT_GONE);
}

static mu_effect random_event(mu_presence *worker, mu_time now, uint64_t *seed) {
    bool flag = test_random(seed) % 4 != 0;
    switch (test_random(seed) % 8) {
    case 0:
        return mu_presence_hello(worker, !flag);
    case 1:
    case 2:
        return mu_presence_dialled(worker, flag, now);
    case 3:
        return flag ? MU_EFFECT_NONE : mu_presence_leave(worker);
    case 4:
        return mu_presence_tick(worker, now, TIMEOUT);
    default:
        return mu_presence_heartbeat(worker, now);
    }
}

TEST(the_effects_alone_tell_whether_a_worker_serves) {
    mu_presence worker = {0};
    bool believed = false;
    size_t arrivals = 0;
    uint64_t seed = 9;
    for (mu_time now = 0; now < 100000; now += (mu_time)(test_random(&seed) % 8)) {
        mu_effect effect = random_event(&worker, now, &seed);
        assert_true(effect != MU_EFFECT_GONE || believed);
        believed = effect == MU_EFFECT_NONE ? believed : effect == MU_EFFECT_ARRIVED;
        arrivals += effect == MU_EFFECT_ARRIVED;
        assert_int_equal(mu_presence_state(&worker) == MU_PB_WORKER_STATE_ACTIVE, believed);
    }
    assert_true(arrivals > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(silence_kills_and_only_hello_revives),
        cmocka_unit_test(a_worker_that_cannot_be_reached_stays_pending),
        cmocka_unit_test(one_that_left_is_never_called_dead_and_comes_back_paused),
        cmocka_unit_test(silence_while_the_coordinator_slept_does_not_count),
        cmocka_unit_test(the_effects_alone_tell_whether_a_worker_serves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
