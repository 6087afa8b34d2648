/* Computing groups of pairs, as many at a time as the scratch memory holds.
 *
 * A wave packs its rows, multiplies them in two phases (gate and up with the activation, then
 * down), and delivers the results. */
#ifndef MU_KERNELS_WAVE_H
#define MU_KERNELS_WAVE_H

#include "kernels/plan.h"
#include "kernels/pool.h"
#include "kernels/product.h"

#define MU_WAVE_BYTES (8 * MU_MIB)

enum {
    MU_WAVE_GROUPS = 256
};

/* What the waves of one batch share. All of it is borrowed. */
typedef struct mu_waves {
    const mu_batch *batch;
    const mu_kernels *kernels;
    mu_pool *pool;          /* NULL to use the calling thread alone */
    unsigned char *scratch; /* MU_WAVE_BYTES, on a cache line */
    mu_row_range rows;
    float *totals; /* if the batch is weighted, [rows, hidden] to add to */
} mu_waves;

/* Computes the plan's pairs, into the totals or else the batch's output. */
void mu_waves_run(const mu_waves *waves, const mu_plan *plan);

#endif
