#include "host.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <muster/coordinator.h>
#include <muster/training.h>

#include "mlp.h"

#define RUN "fashion"
#define TRY(call)                     \
    do {                              \
        mu_status tried = (call);     \
        if (tried.code != MU_SUCCESS) \
            return tried;             \
    } while (0)

typedef struct session {
    const plan *wish;
    const dataset *test_set;
    mu_coordinator *coordinator;
    mu_run *run;
    mu_tensor tensors[MLP_TENSORS];
    pid_t trainers[MOST_TRAINERS];
    size_t trainer_count;
} session;

static mlp model;

static mu_status start_coordinator(session *self) {
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = self->wish->state_dir;
    config.log_level = MU_LOG_WARNING;
    TRY(mu_coordinator_create(&config, &self->coordinator));
    return mu_coordinator_start(self->coordinator);
}

static mu_status create_or_open_run(session *self) {
    const plan *wish = self->wish;
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_ADAMW);
    settings.name = RUN;
    settings.min_workers = wish->trainers;
    settings.total_steps = wish->steps;
    settings.learning_rate = 0.002;
    settings.batch_size = 64;
    settings.fixed_batch = true;
    if (wish->topk_ratio > 0) {
        settings.compression = MU_COMPRESS_TOPK;
        settings.topk_ratio = wish->topk_ratio;
    }
    mlp_randomize(&model, wish->seed);
    mlp_describe(&model, self->tensors);
    mu_status status =
        mu_run_create(self->coordinator, &settings, self->tensors, MLP_TENSORS, &self->run);
    if (status.code != MU_ALREADY_EXISTS)
        return status;
    fprintf(stderr, "Going on with the run in %s, with its own settings.\n", wish->state_dir);
    return mu_run_open(self->coordinator, RUN, &self->run);
}

/* The trainer does not outlive this thread. */
static pid_t spawn(const char *data_dir, char *const *environment) {
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execle("/proc/self/exe", "example-fashion", "--trainer", "--data", data_dir, (char *)NULL,
               environment);
        _exit(EXIT_FAILURE);
    }
    return pid;
}

/* The token has the coordinator's address and its CA, and is good for this run alone. */
static mu_status start_trainers(session *self) {
    char *token = NULL;
    char variable[8192];
    TRY(mu_coordinator_create_token(self->coordinator, RUN, NULL, &token));
    snprintf(variable, sizeof variable, "MUSTER_TOKEN=%s", token);
    free(token);
    while (self->trainer_count < self->wish->trainers) {
        pid_t pid = spawn(self->wish->data_dir, (char *[]){variable, NULL});
        if (pid < 0)
            return (mu_status){MU_RESOURCE_EXHAUSTED, "cannot start a trainer"};
        self->trainers[self->trainer_count++] = pid;
    }
    return (mu_status){MU_SUCCESS, ""};
}

/* Training goes on meanwhile, so the weights may be of a later step. */
static void on_step(void *context, const mu_step_info *info) {
    const session *self = context;
    uint64_t step = 0;
    if (info->step % 100 != 0 ||
        mu_run_read_weights(self->run, self->tensors, MLP_TENSORS, &step).code != MU_SUCCESS)
        return;
    printf("step %" PRIu64 ": accuracy %.2f%%\n", step, mlp_accuracy(&model, self->test_set));
    fflush(stdout);
}

static mu_status await_end(session *self) {
    mu_status status;
    while ((status = mu_run_wait_until_finished(self->run, 1)).code == MU_DEADLINE_EXCEEDED) {
        siginfo_t ended = {0};
        waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (ended.si_status != 0)
            return (mu_status){MU_ABORTED, "a trainer has failed"};
    }
    return status;
}

static mu_status summarize(session *self) {
    mu_run_progress progress = {.size = sizeof progress};
    mu_trainer_info trainer = {.size = sizeof trainer};
    uint64_t pushed = 0;
    TRY(mu_run_get_progress(self->run, &progress));
    for (size_t i = 0; i < progress.trainers; i++) {
        TRY(mu_run_get_trainer_at(self->run, i, &trainer));
        pushed += trainer.bytes_received;
    }
    TRY(mu_run_read_weights(self->run, self->tensors, MLP_TENSORS, NULL));
    printf("finished at step %" PRIu64 ": accuracy %.2f%%, %" PRIu64 " bytes pushed\n%s\n",
           progress.step, mlp_accuracy(&model, self->test_set), pushed, progress.last_checkpoint);
    return (mu_status){MU_SUCCESS, ""};
}

static mu_status conduct(session *self) {
    mu_run_callbacks callbacks = {.size = sizeof callbacks, .context = self, .on_step = on_step};
    TRY(start_coordinator(self));
    TRY(create_or_open_run(self));
    TRY(mu_run_set_callbacks(self->run, &callbacks));
    TRY(start_trainers(self));
    TRY(await_end(self));
    TRY(mu_run_set_callbacks(self->run, NULL));
    return summarize(self);
}

mu_status host(const plan *wish, const dataset *test_set) {
    session self = {.wish = wish, .test_set = test_set};
    mu_coordinator_prepare_process();
    mu_status status = conduct(&self);
    for (size_t i = 0; i < self.trainer_count; i++) {
        if (status.code != MU_SUCCESS)
            kill(self.trainers[i], SIGTERM);
        waitpid(self.trainers[i], NULL, 0);
    }
    if (self.coordinator)
        mu_coordinator_stop(self.coordinator);
    mu_run_close(self.run);
    mu_coordinator_destroy(self.coordinator);
    return status;
}
