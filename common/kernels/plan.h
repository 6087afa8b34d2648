/* Sorting a batch's pairs by expert, a bounded number at a time. */
#ifndef MU_KERNELS_PLAN_H
#define MU_KERNELS_PLAN_H

#include "kernels/compute.h"

enum {
    MU_PLAN_PAIRS = 32768
};

/* Pairs that go to one expert. */
typedef struct mu_pair_group {
    const mu_expert *expert;
    size_t *pairs; /* their places in the batch, in order */
    size_t count;
} mu_pair_group;

/* The rows from `first` up to `end`. */
typedef struct mu_row_range {
    size_t first;
    size_t end;
} mu_row_range;

/* Large, though only as much of it is touched as a batch needs. */
typedef struct mu_plan {
    /* In the order in which the batch first names each expert. That fixes the order of weighted
     * sums, wherever the experts are in memory. */
    mu_pair_group groups[MU_PLAN_PAIRS];
    size_t group_count;

    size_t chosen[MU_PLAN_PAIRS];
    size_t sorted[MU_PLAN_PAIRS];
    uint16_t group_of[MU_PLAN_PAIRS];    /* for each chosen pair */
    uint16_t buckets[2 * MU_PLAN_PAIRS]; /* a hash table of experts: a group's index + 1, or 0 */
} mu_plan;

/* Groups the next pairs, from `*next` on, whose rows are in `rows`, and moves `*next` past them.
 * Returns false when there are none. */
bool mu_plan_next(mu_plan *plan, const mu_batch *batch, mu_row_range rows, size_t *next);

#endif
