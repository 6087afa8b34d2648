/* One step: the pushes' weighted mean, clipped, through the optimiser. */
#ifndef MU_COORDINATOR_TRAINING_STEP_H
#define MU_COORDINATOR_TRAINING_STEP_H

#include <muster/training.h>

#include "coordinator/training/push.h"
#include "coordinator/training/state.h"

#define MU_MAX_PUSH_SAMPLES (UINT64_C(1) << 40)
#define MU_MAX_STEP_PUSHES 4096

typedef struct mu_weighted_push {
    const mu_push *push; /* whole */
    uint64_t samples;    /* 1 to MU_MAX_PUSH_SAMPLES */
} mu_weighted_push;

/* The threads, kernels and scratch memory for one model's steps. For one thread at a time. */
typedef struct mu_stepper mu_stepper;

/* Borrows both. A `threads` of 0 suits the machine and the model. */
MU_MUST_USE mu_status mu_stepper_create(const mu_layout *layout, const mu_run_settings *settings,
                                        uint32_t threads, mu_stepper **out);
void mu_stepper_destroy(mu_stepper *stepper);
MU_DEFINE_DROP(mu_stepper, mu_stepper_destroy);

/* Sums the pushes in the order given, steps the parameters, averages the buffers, and adds to the
 * state's step and samples. The bits depend on neither the threads, nor the kernels, nor where a
 * push waited. A blob that has other owners is replaced, and any other is written in place, so
 * nothing may share the state meanwhile. After a failure it is as it was. */
MU_MUST_USE mu_status mu_stepper_apply(mu_stepper *stepper, const mu_weighted_push *pushes,
                                       size_t count, mu_training_state *state);

#endif
