/* Random bf16 experts, and batches that send rows through them. */
#ifndef MU_CLI_BENCH_LAYERS_H
#define MU_CLI_BENCH_LAYERS_H

#include "kernels/compute.h"

enum {
    MU_LAYERS_MOST_ROWS = 512,
    MU_LAYERS_MOST_PAIRS = 4096,
};

typedef struct mu_layers mu_layers;

/* Row r goes to `top` of `experts` experts, which all get the same number of rows. */
typedef struct mu_batch_plan {
    size_t rows;
    size_t experts;
    size_t top;
} mu_batch_plan;

/* Makes at least `bytes` of experts. Borrows `compute`. */
MU_MUST_USE mu_status mu_layers_create(mu_compute *compute, uint32_t hidden, uint32_t inner,
                                       uint64_t bytes, mu_layers **out);
void mu_layers_destroy(mu_layers *layers);
MU_DEFINE_DROP(mu_layers, mu_layers_destroy);

size_t mu_layers_count(const mu_layers *layers);

/* Experts are used in rotation, so that none is found in a cache. These give the one that is
 * `index` places from the front, and send `count` to the back. */
const mu_expert *mu_layers_peek(const mu_layers *layers, size_t index);
void mu_layers_advance(mu_layers *layers, size_t count);

/* Runs `count` weighted batches of bf16 rows. Sets `*rate` to the pairs computed in a second. */
MU_MUST_USE mu_status mu_layers_run(mu_layers *layers, mu_batch_plan plan, size_t count,
                                    double *rate);

#endif
