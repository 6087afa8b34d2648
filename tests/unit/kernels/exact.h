/* Experts by their definition, in f64. Shares nothing with the kernels. */
#ifndef MU_TESTS_KERNELS_EXACT_H
#define MU_TESTS_KERNELS_EXACT_H

#include "trial.h"

/* The caller frees the result. */
double *exact_widen(mu_dtype dtype, const void *values, size_t count);

double exact_activation(mu_activation activation, double x, double up);

/* Adds the output of the trial's batch to `out`. */
void exact_add_batch(const trial *self, double *out);

#endif
