/* How fast this machine can read memory, and multiply and add. */
#ifndef MU_CLI_BENCH_KERNELS_LIMITS_H
#define MU_CLI_BENCH_KERNELS_LIMITS_H

#include "kernels/kernels.h"
#include "kernels/pool.h"

typedef struct mu_limits mu_limits;

/* Fills `bytes` of the kind of memory that experts get, and finds the fastest way to read it.
 * Borrows the pool. */
MU_MUST_USE mu_status mu_limits_create(mu_probes probes, mu_pool *pool, uint64_t bytes,
                                       mu_limits **out);
void mu_limits_destroy(mu_limits *limits);
MU_DEFINE_DROP(mu_limits, mu_limits_destroy);

/* Each takes one sample on all the pool's threads: bytes a second, and operations a second. */
double mu_limits_read(mu_limits *limits);
double mu_limits_multiply_add(mu_limits *limits);

/* Sorts the samples. */
double mu_median(double *samples, size_t count);

#endif
