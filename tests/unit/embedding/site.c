#include "site.h"

#include "base/text.h"

model *model_create(float value) {
    static const uint64_t shape[] = {VALUES};
    model *self = NULL;
    assert_ok(MU_NEW(self));
    for (size_t i = 0; i < VALUES; i++)
        self->weight[i] = value;
    self->tensors[0] = (mu_tensor){"weight", MU_F32, 1, shape, .data = self->weight};
    self->tensors[1] = (mu_tensor){"counter", MU_I64, .data = &self->counter};
    return self;
}

void site_create(site *self, void **state) {
    self->state = test_path(state, "my state");
    self->log = test_path(state, "log");
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = *self->address ? self->address : "127.0.0.1:0";
    config.state_dir = self->state.text;
    config.log_file = self->log.text;
    assert_ok(mu_coordinator_create(&config, &self->coordinator));
    MU_SET_TEXT(self->address, mu_coordinator_address(self->coordinator));
}

void site_clear(site *self) {
    mu_run_close(MU_TAKE(self->run));
    mu_coordinator_destroy(MU_TAKE(self->coordinator));
}

mu_run_settings plain_settings(void) {
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_SGD);
    settings.name = "r";
    settings.learning_rate = settings.lr_min = 1;
    settings.momentum = 0;
    return settings;
}

void site_open(site *self, void **state, const mu_run_settings *settings) {
    MU_SCOPED(mu_free_drop) model *zeros = model_create(0);
    site_create(self, state);
    assert_ok(mu_coordinator_start(self->coordinator));
    assert_ok(mu_run_create(self->coordinator, settings, zeros->tensors, 2, &self->run));
}

mu_run_progress progress_of(const site *self) {
    mu_run_progress progress = {.size = sizeof progress};
    assert_ok(mu_run_get_progress(self->run, &progress));
    return progress;
}

void learner_join(learner *self, const site *where, mu_trainer_options options) {
    MU_SCOPED(mu_free_drop) char *token = NULL;
    assert_ok(mu_coordinator_create_token(where->coordinator, "r", NULL, &token));
    mu_connect_options route = {.size = sizeof route, .address = where->address, .token = token};
    assert_ok(mu_connect(&route, &self->cluster));
    self->model = model_create(7);
    self->gradient = model_create(1);
    options.size = sizeof options;
    if (options.timeout == 0)
        options.timeout = PATIENCE;
    assert_ok(
        mu_trainer_open(self->cluster, NULL, &options, self->model->tensors, 2, &self->trainer));
}

void learner_clear(learner *self) {
    mu_trainer_close(self->trainer);
    mu_cluster_close(self->cluster);
    free(self->model);
    free(self->gradient);
    *self = (learner){0};
}

void learner_pull(learner *self) {
    self->task.size = sizeof self->task;
    assert_ok(mu_trainer_pull(self->trainer, &self->task));
}

mu_status learner_try_push(learner *self, uint64_t samples, bool *counted) {
    const void *gradients[] = {self->gradient->weight, NULL};
    mu_trainer_report report = {.size = sizeof report, .samples = samples, .loss = (double)samples};
    return mu_trainer_push(self->trainer, self->task.deltas ? NULL : gradients, &report, counted);
}

void learner_push(learner *self, uint64_t samples) {
    bool counted = false;
    assert_ok(learner_try_push(self, samples, &counted));
    assert_true(counted);
}
