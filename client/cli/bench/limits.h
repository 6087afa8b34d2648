/* How fast this machine can read memory, and multiply and add. */
#ifndef MU_CLI_BENCH_LIMITS_H
#define MU_CLI_BENCH_LIMITS_H

#include "client/cli/bench/layers.h"
#include "kernels/kernels.h"

enum {
    MU_READ_WAYS = 8 /* mixes of streams and prefetching; the fastest differs between machines */
};

/* All of it is borrowed. */
typedef struct mu_limits {
    const mu_probes *probes;
    mu_pool *pool;
    mu_layers *layers; /* reading uses the very pages that the kernels do */
} mu_limits;

/* Each takes one sample on all the pool's threads: bytes a second, and operations a second. There
 * is one way to multiply and add. */
double mu_limits_read(const mu_limits *limits, size_t way);
double mu_limits_multiply_add(const mu_limits *limits, size_t way);

#endif
