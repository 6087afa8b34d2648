/* What one pass of a quantised tile works on, in every set. */
#include "kernels/quantized.h"

/* One group of one run, for some of a panel's vectors. All but the pointers are constants. */
typedef struct patch {
    mu_packing packing;
    size_t rows, first, vectors, group;
    const uint8_t *step, *run;
    const mu_int8_run *inputs;
} patch;

/* Which of a run's sums is the group's. */
MU_TEMPLATE size_t sum_index(patch at) {
    return at.packing.groups > 1 ? at.group : 2;
}
