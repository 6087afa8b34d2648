/* From a run's settings to the arithmetic of its steps, as torch.optim defines it. */
#ifndef MU_COORDINATOR_TRAINING_OPTIMIZER_H
#define MU_COORDINATOR_TRAINING_OPTIMIZER_H

#include <muster/training.h>

#include "kernels/update.h"

mu_update_rule mu_optimizer_rule(const mu_run_settings *settings);

/* For the step from `step` to the next. `norm` is that of the pushes' mean, or 0 if not clipped. */
mu_factors mu_optimizer_factors(const mu_run_settings *settings, uint64_t step, double norm);

#endif
