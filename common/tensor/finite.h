/* Finding the values that cannot be trained on, as fast as memory is read. */
#ifndef MU_TENSOR_FINITE_H
#define MU_TENSOR_FINITE_H

#include <stddef.h>

#include <muster/dtype.h>

/* The index of the first value that is NaN, or whose magnitude is 2^`exponent` or more; or else
 * `count`. `dtype` is f16, bf16, f32 or f64, and `exponent` is above 0. */
size_t mu_find_beyond(mu_dtype dtype, const void *values, size_t count, unsigned exponent);

/* The same, for NaN and infinity alone. */
size_t mu_find_nonfinite(mu_dtype dtype, const void *values, size_t count);

#endif
