/* The arithmetic of a training step. Every set of kernels gives the same bits. */
#ifndef MU_KERNELS_UPDATE_H
#define MU_KERNELS_UPDATE_H

#include <stddef.h>

/* Values before and after a step, in one place or in two that do not overlap. */
typedef struct mu_stepped {
    const float *from;
    float *to;
} mu_stepped;

typedef struct mu_update {
    size_t count;
    const float *gradient;
    mu_stepped weights;
    mu_stepped moments[2]; /* as many as the optimiser keeps; one that is subnormal becomes zero */
} mu_update;

/* What is the same for every value of a step. */
typedef struct mu_factors {
    float scale;   /* of the gradient, before all else */
    float rate;    /* AdamW's is divided by its first moment's bias */
    float decay;   /* AdamW multiplies a weight by this; SGD adds their product to the gradient */
    float keep[2]; /* how much of each moment stays: the betas, or the momentum */
    float take[2]; /* AdamW's 1 - `keep`, rounded once */
    float unbias;  /* AdamW's, for the root of its second moment */
    float epsilon;
} mu_factors;

typedef void (*mu_optimise)(const mu_factors *factors, const mu_update *update);

typedef enum mu_update_rule {
    MU_UPDATE_SGD,
    MU_UPDATE_NESTEROV,
    MU_UPDATE_ADAMW,
    MU_UPDATE_RULES
} mu_update_rule;

typedef struct mu_updates {
    mu_optimise by_rule[MU_UPDATE_RULES];
    /* Adds `share` times each value to its sum. The product is rounded first. */
    void (*add_share)(const float *values, float share, float *sums, size_t count);
    double (*sum_squares)(const float *values, size_t count);
} mu_updates;

#endif
