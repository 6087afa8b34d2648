/* All that a step changes, and so all that a checkpoint keeps beside the layout. */
#ifndef MU_COORDINATOR_TRAINING_STATE_H
#define MU_COORDINATOR_TRAINING_STATE_H

#include "tensor/parts.h"

enum {
    MU_MOMENTS = 2
};

/* Zeroed is empty. */
typedef struct mu_training_state {
    mu_parts weights;
    /* The optimiser's, for the parameters alone: AdamW has both, and SGD with momentum the first.
     * One that is empty counts as zeros. */
    mu_parts moments[MU_MOMENTS];
    uint64_t step;
    uint64_t samples;
    uint32_t trainers; /* that were active, and that a restart waits for */
} mu_training_state;

/* A snapshot. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_training_state_share(const mu_training_state *state,
                                              mu_training_state *out);

/* Leaves it empty. Suits MU_SCOPED. */
void mu_training_state_clear(mu_training_state *state);

#endif
