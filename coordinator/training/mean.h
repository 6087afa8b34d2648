/* The mean of a step's pushes, weighted by their samples and summed in their order. Safe from any
 * thread. */
#ifndef MU_COORDINATOR_TRAINING_MEAN_H
#define MU_COORDINATOR_TRAINING_MEAN_H

#include "coordinator/training/step.h"
#include "kernels/kernels.h"

enum {
    MU_MEAN_TILE = 1024 /* values that stay in the L1 cache */
};

typedef struct mu_mean {
    const mu_layout *layout;
    const mu_kernels *kernels;
    const mu_weighted_push *pushes;
    size_t count;
    uint64_t samples; /* of them all */
} mu_mean;

static inline double mu_mean_share(const mu_mean *mean, size_t push) {
    return (double)mean->pushes[push].samples / (double)mean->samples;
}

/* Of at most MU_MEAN_TILE parameters, in a part that every push holds in memory. The result is
 * in `scratch`, or in the push if there is only one. */
const float *mu_mean_of_tile(const mu_mean *mean, size_t part, size_t first, size_t count,
                             float *scratch);

/* Of a part of the parameters, with the same values. `scratch` has MU_MAX_PUSH_PART_BYTES. */
MU_MUST_USE mu_status mu_mean_of_parameters(const mu_mean *mean, size_t part, void *scratch,
                                            float *out);

/* Of a part of the buffers. Floats are summed in double. Integers are summed exactly and rounded to
 * the nearest, ties to even. Where the pushes agree, the mean has their bits. */
MU_MUST_USE mu_status mu_mean_of_buffers(const mu_mean *mean, size_t part, void *scratch,
                                         void *out);

#endif
