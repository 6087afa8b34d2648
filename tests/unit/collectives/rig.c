#include "collectives/rig.h"

#include "kernels/dispatch.h"

void rig_open(rig *test, uint32_t world_size, mu_budget *budget) {
    *test = (rig){.own_budget.limit = MU_GIB};
    mu_list_init(&test->callers);
    assert_ok(mu_kernels_choose(NULL, &test->kernels));
    mu_job_options options = {.name = "j",
                              .world_size = world_size,
                              .timeout = RIG_TIMEOUT,
                              .kernels = &test->kernels,
                              .budget = budget ? budget : &test->own_budget};
    assert_ok(mu_job_create(&options, &test->job));
}

static void collect(const rig *test) {
    for (mu_waiter *waiter; (waiter = mu_job_next_answer(test->job));) {
        caller *done = MU_OWNER(waiter, caller, waiter);
        assert_false(done->answered || done->withdrawn);
        done->answered = true;
    }
}

void rig_pass(rig *test, mu_time span) {
    mu_time end = test->now + span;
    while (mu_job_deadline(test->job) <= end) {
        test->now = MU_MAX(test->now, mu_job_deadline(test->job));
        mu_job_tick(test->job, test->now);
        collect(test);
    }
    test->now = end;
}

void rig_close(rig *test) {
    rig_pass(test, 4 * RIG_TIMEOUT);
    assert_true(mu_job_deadline(test->job) == MU_NEVER);
    assert_int_equal(test->own_budget.used, 0);
    MU_LIST_EACH (at, &test->callers) {
        caller *each = MU_OWNER(at, caller, link);
        assert_true(each->answered || each->withdrawn);
        mu_blob_release(each->waiter.result);
        mu_blob_release(each->waiter.sizes);
        mu_blob_release(each->waiter.reducers);
        free(each);
    }
    mu_job_destroy(test->job);
}

caller *rig_send(rig *test, mu_piece piece) {
    caller *made = NULL;
    assert_ok(MU_NEW(made));
    if (!made)
        abort();
    mu_list_append(&test->callers, &made->link);
    mu_job_contribute(test->job, &piece, &made->waiter, test->now);
    mu_blob_release(piece.data);
    collect(test);
    return made;
}

void rig_hear(rig *test, mu_piece piece) {
    mu_job_hear(test->job, &piece, test->now);
    collect(test);
}

void rig_withdraw(caller *gone) {
    if (!gone->answered && !gone->withdrawn)
        mu_job_withdraw(&gone->waiter);
    gone->withdrawn = true;
}
