/* Reducing several ranks' values, place by place. Every set of kernels gives the same bits. */
#ifndef MU_KERNELS_REDUCE_H
#define MU_KERNELS_REDUCE_H

#include <muster/op.h>

#include "kernels/kernels.h"

typedef struct mu_reduction {
    mu_dtype dtype;
    mu_op op;
    const void *const *inputs; /* in rank order, each aligned for its type */
    size_t input_count;        /* 1 to 65536 */
    size_t count;              /* of values in each */
    void *out;                 /* may be any one of the inputs */
} mu_reduction;

/* Folds the inputs from first to last, 16-bit floats in f32 with one rounding at the end. Integers
 * wrap. A NaN wins a minimum or a maximum, in which -0 is below 0. A result that is a NaN is C's
 * NAN, except that a single input is copied as it is. A long double's padding becomes zero.
 * The type and the operation must pass mu_op_check. Safe from any thread. */
void mu_reduce(const mu_kernels *kernels, const mu_reduction *reduction);

#endif
