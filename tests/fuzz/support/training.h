/* What a run does with weights and pushes that it has accepted. */
#ifndef MU_FUZZ_TRAINING_H
#define MU_FUZZ_TRAINING_H

#include "coordinator/training/checkpoint.h"
#include "coordinator/training/push.h"
#include "support/fuzz.h"

MU_MUST_USE mu_run_settings settings_for(mu_optimizer optimizer);

/* An empty push. Only its smaller parts stay in memory. */
mu_push *open_push(const mu_layout *layout, mu_compression compression);

void take_step(const mu_layout *layout, const mu_run_settings *settings, const mu_push *push,
               mu_training_state *state);

/* Takes a step whose gradient is the weights themselves, if they will do for one. */
MU_MUST_USE mu_status train(mu_saved_run *run);

/* Writes the checkpoint of a small run that has taken a step, with tensors of every kind. */
mu_path write_example_run(mu_optimizer optimizer);

/* The run comes back the same from its checkpoint, and its weights from their file alone. */
void check_saving(const mu_saved_run *run);

#endif
