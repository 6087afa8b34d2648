/* The sizes that the packed layouts and the kernels agree on. */
#ifndef MU_KERNELS_SIZES_H
#define MU_KERNELS_SIZES_H

#include "base/memory.h"

enum {
    MU_CACHE_LINE = 64,
    MU_PANEL = 32,       /* outputs that are stored, and computed, side by side */
    MU_SLICE = 256,      /* inputs in one pass: this much of a panel stays in the L1 cache */
    MU_GROUP_ROWS = 128, /* the most rows that share one reading of an expert's weights */
    MU_STREAM_ROWS = 2,  /* the most rows that take weights as fast as memory delivers them */
    MU_STREAMS = 3,      /* the most slices that a lone row takes at once */
};

#endif
