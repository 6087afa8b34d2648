/* The optimisers: from a run's settings to the arithmetic of its steps, as in torch.optim. */
#ifndef MU_COORDINATOR_TRAINING_OPTIMIZER_H
#define MU_COORDINATOR_TRAINING_OPTIMIZER_H

#include <muster/training.h>

#include "coordinator/training/state.h"
#include "kernels/update.h"

typedef struct mu_optimizer_info {
    const char *name;
    bool adaptive;                   /* it is AdamW at heart, and otherwise SGD */
    const char *moments[MU_MOMENTS]; /* as torch.optim names them */

    /* The defaults that go with it. */
    bool deltas;
    double learning_rate, beta2, epsilon, momentum;
} mu_optimizer_info;

/* NULL for a number that is no optimiser's. */
const mu_optimizer_info *mu_optimizer_lookup(mu_optimizer optimizer);

/* The rest needs settings that have been resolved. */

mu_update_rule mu_optimizer_rule(const mu_run_settings *settings);

/* How many of a state's moments it keeps. */
size_t mu_optimizer_moments(const mu_run_settings *settings);

/* The rate that takes the weights from `step` to the next. */
double mu_schedule_rate(const mu_run_settings *settings, uint64_t step);

/* For the step from `step` to the next. `norm` is that of the pushes' mean, or 0 if not clipped. */
mu_factors mu_optimizer_factors(const mu_run_settings *settings, uint64_t step, double norm);

#endif
