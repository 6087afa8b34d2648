/* An embedded coordinator with one run, and C trainers that reach it over TLS on loopback. */
#ifndef MU_TESTS_EMBEDDING_SITE_H
#define MU_TESTS_EMBEDDING_SITE_H

#include "support/testing.h"

#include <muster/coordinator.h>
#include <muster/trainer.h>
#include <muster/training.h>

#include "base/memory.h"

enum {
    PATIENCE = 30,
    VALUES = (1 << 18) + 5 /* two parts */
};

/* Its tensors point into it. */
typedef struct model {
    float weight[VALUES];
    int64_t counter;
    mu_tensor tensors[2];
} model;

/* With every weight `value`. Free it. */
model *model_create(float value);

/* Zeroed is empty. */
typedef struct site {
    mu_path state, log;
    char address[64];
    mu_coordinator *coordinator;
    mu_run *run;
} site;

/* Makes the coordinator, at the address and with the state that it had before, if any. */
void site_create(site *self, void **state);
void site_clear(site *self);

/* For a run "r" in which a step subtracts the mean push. */
mu_run_settings plain_settings(void);

/* Starts a coordinator with that run, whose weights are zeros. */
void site_open(site *self, void **state, const mu_run_settings *settings);
mu_run_progress progress_of(const site *self);

/* Zeroed is empty. */
typedef struct learner {
    model *model, *gradient;
    mu_cluster *cluster;
    mu_trainer *trainer;
    mu_assignment task;
} learner;

/* With a token for the run alone. Its weights start at 7, and its gradient at 1. */
void learner_join(learner *self, const site *where, mu_trainer_options options);
void learner_clear(learner *self);
void learner_pull(learner *self);
MU_MUST_USE mu_status learner_try_push(learner *self, uint64_t samples, bool *counted);

/* Pushes the gradient with a loss of `samples`, and checks that it counts. */
void learner_push(learner *self, uint64_t samples);

#endif
