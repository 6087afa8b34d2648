#include "site.h"

#include <math.h>
#include <string.h>

static mu_trainer_counters counters_of(const learner *self) {
    mu_trainer_counters counters = {.size = sizeof counters};
    assert_ok(mu_trainer_get_counters(self->trainer, &counters));
    return counters;
}

static void take_steps(learner *self, int steps) {
    learner_pull(self);
    for (int step = 0; step < steps; step++) {
        learner_push(self, 1);
        learner_pull(self);
    }
}

/* Goes back to the zeros that the run began with, and pushes one uneven gradient eight times. */
static void descend(learner *self, const site *here, mu_trainer_options options) {
    assert_ok(mu_run_load(here->run, "step-00000000"));
    learner_join(self, here, options);
    uint64_t seed = 1;
    for (size_t i = 0; i < VALUES; i++)
        self->gradient->weight[i] = (float)(test_random(&seed) % 100000) / 100000;
    take_steps(self, 8);
    mu_trainer_close(MU_TAKE(self->trainer));
}

static float largest_error(const learner *self) {
    float largest = 0;
    for (size_t i = 0; i < VALUES; i++)
        largest = fmaxf(largest, fabsf(self->model->weight[i] + 8 * self->gradient->weight[i]));
    return largest;
}

TEST(feedback_keeps_the_error_of_many_pushes_to_that_of_one) {
    static const float errors[] = {
        [MU_COMPRESS_FP16] = 0x1p-11F, [MU_COMPRESS_BF16] = 0x1p-8F, [MU_COMPRESS_INT8] = 0.004F};
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    site_open(&here, state, &settings);
    for (mu_compression each = MU_COMPRESS_FP16; each <= MU_COMPRESS_INT8; each++) {
        MU_SCOPED(learner_clear) learner careful = {0};
        MU_SCOPED(learner_clear) learner careless = {0};
        mu_trainer_options options = {.has_compression = true, .compression = each};
        descend(&careful, &here, options);
        options.no_error_feedback = true;
        descend(&careless, &here, options);
        assert_true(largest_error(&careful) < errors[each]);
        assert_true(largest_error(&careless) > 3 * errors[each]);
    }
}

TEST(top_k_of_everything_equals_no_compression) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner dense = {0};
    MU_SCOPED(learner_clear) learner sparse = {0};
    site_open(&here, state, &settings);
    descend(&dense, &here, (mu_trainer_options){0});
    descend(&sparse, &here,
            (mu_trainer_options){
                .has_compression = true, .compression = MU_COMPRESS_TOPK, .topk_ratio = 1});
    assert_memory_equal(dense.model->weight, sparse.model->weight, sizeof dense.model->weight);
}

TEST(top_k_owes_nothing_for_a_push_that_was_late_or_refused) {
    mu_run_settings settings = plain_settings();
    settings.pushes_per_step = 1;
    settings.compression = MU_COMPRESS_TOPK;
    settings.topk_ratio = 1e-9;
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner slow = {0};
    MU_SCOPED(learner_clear) learner fast = {0};
    site_open(&here, state, &settings);
    learner_join(&slow, &here, (mu_trainer_options){.name = "slow"});
    learner_join(&fast, &here, (mu_trainer_options){0});
    learner_pull(&slow);
    take_steps(&fast, 1);

    bool counted = true;
    float *gradient = slow.gradient->weight;
    gradient[1] = gradient[2] = 100;
    assert_ok(learner_try_push(&slow, 1, &counted));
    assert_false(counted);
    assert_fails(counters_of(&slow).last_lateness, MU_ABORTED, "'slow'");
    learner_pull(&slow);
    gradient[VALUES - 1] = NAN;
    assert_fails(learner_try_push(&slow, 1, NULL), MU_INVALID_ARGUMENT, "tensor 'weight'");

    uint64_t sent = counters_of(&slow).bytes_sent;
    gradient[1] = gradient[2] = 0;
    gradient[3] = 2;
    gradient[VALUES - 1] = 3;
    take_steps(&slow, 2);
    const float *weight = slow.model->weight;
    assert_true(weight[1] == 0 && weight[2] == 0 && weight[3] == -4 && weight[VALUES - 1] == -3);
    assert_int_equal(counters_of(&slow).bytes_sent - sent, 2 * (8 + sizeof(int64_t)));
}

TEST(deltas_give_the_mean_of_the_trainers_weights) {
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_FEDAVG);
    settings.name = "r";
    settings.min_workers = 2;
    settings.local_steps = 5;
    settings.evaluate_every = 1;
    settings.config = (const char *[]){"rate=0.5", "2:rate=3", "site=x y", "warm=true"};
    settings.config_count = 4;
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    MU_SCOPED(learner_clear) learner b = {0};
    site_open(&here, state, &settings);
    learner_join(&a, &here, (mu_trainer_options){.has_shard = true, .shard = 4});
    learner_join(&b, &here, (mu_trainer_options){.max_batch_size = 3});
    learner_pull(&a);
    learner_pull(&b);
    assert_true(a.task.deltas && a.task.local_steps == 5 && a.task.shard == 4);
    assert_true(b.task.shards == 5 && b.task.batch_size == 3);
    assert_true(mu_round_config_number(a.task.config, "rate", 0) == 0.5);
    assert_int_equal(mu_round_config_integer(a.task.config, "rate", -1), -1);
    assert_string_equal(mu_round_config_text(a.task.config, "site", ""), "x y");
    assert_true(mu_round_config_flag(a.task.config, "warm", false));

    a.model->weight[0] = 8;
    b.model->counter = 40;
    learner_push(&a, 1);
    learner_push(&b, 3);
    learner_pull(&a);
    assert_true(a.model->weight[0] == 2 && a.model->counter == 30 && a.task.evaluate);
    assert_true(mu_round_config_number(a.task.config, "rate", 0) == 3);
    mu_trainer_report report = {sizeof report, 9, 0.5, &(mu_metric){"top1", 0.75}, 1};
    assert_ok(mu_trainer_report_evaluation(a.trainer, &report));
    assert_fails(mu_trainer_push(a.trainer, (const void *[2]){0}, &report, NULL),
                 MU_INVALID_ARGUMENT, "on deltas");
}

TEST(a_trainer_comes_back_to_a_restarted_coordinator) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    site_open(&here, state, &settings);
    learner_join(&a, &here, (mu_trainer_options){0});
    take_steps(&a, 3);
    site_clear(&here);
    site_create(&here, state);
    assert_ok(mu_coordinator_start(here.coordinator));
    take_steps(&a, 1);
    assert_true(a.task.step == 4 && a.model->weight[0] == -4);
    assert_int_equal(counters_of(&a).rejoins, 1);
}

TEST(every_wait_ends_with_its_cause) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    site_open(&here, state, &settings);
    learner_join(&a, &here, (mu_trainer_options){.timeout = 2, .patience = 1});
    assert_fails(learner_try_push(&a, 1, NULL), MU_FAILED_PRECONDITION, "pull first");
    mu_trainer *other = NULL;
    assert_fails(mu_trainer_open(a.cluster, "r", NULL, a.model->tensors, 1, &other),
                 MU_INVALID_ARGUMENT, "'counter'");
    assert_fails(mu_trainer_open(a.cluster, "s", NULL, a.model->tensors, 2, &other),
                 MU_PERMISSION_DENIED, "");

    a.task.size = sizeof a.task;
    assert_ok(mu_trainer_pause(a.trainer));
    assert_fails(mu_trainer_pull(a.trainer, &a.task), MU_DEADLINE_EXCEEDED, "paused itself");
    assert_ok(mu_trainer_resume(a.trainer));
    learner_pull(&a);
    mu_coordinator_stop(here.coordinator);
    assert_fails(mu_trainer_pull(a.trainer, &a.task), MU_UNAVAILABLE, "gave up after 1 s");
}

int main(void) {
    mu_coordinator_prepare_process();
    const struct CMUnitTest tests[] = {
        folder_test(feedback_keeps_the_error_of_many_pushes_to_that_of_one),
        folder_test(top_k_of_everything_equals_no_compression),
        folder_test(top_k_owes_nothing_for_a_push_that_was_late_or_refused),
        folder_test(deltas_give_the_mean_of_the_trainers_weights),
        folder_test(a_trainer_comes_back_to_a_restarted_coordinator),
        folder_test(every_wait_ends_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
