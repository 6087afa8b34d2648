/* The routines that an instruction set may replace. All are safe from any thread. */
#ifndef MU_KERNELS_KERNELS_H
#define MU_KERNELS_KERNELS_H

#include <float.h>
#include <string.h>

#include "kernels/sizes.h"
#include "kernels/update.h"
#include "tensor/manifest.h"
#include "tensor/op.h"

enum {
    MU_KERNEL_DTYPES = MU_BF16 + 1,
};

/* A few rows times one slice of a panel (see matrix.h). */
typedef struct mu_tile {
    mu_format format;
    const unsigned char *weights;
    size_t steps;
    size_t step_bytes;
    const void *rows; /* [row_count, MU_SLICE] of the operand's type */
    size_t row_count;
    float *sums; /* [row_count, MU_PANEL] to add to, on a cache line */
    /* Weights that a later tile needs, to prefetch at `ahead_bytes` a step. They need not exist. */
    uintptr_t ahead;
    size_t ahead_bytes;
    bool spread; /* by mu_prefetch_spread */
} mu_tile;

/* How one type of weights is multiplied by one type of rows. */
typedef struct mu_product {
    void (*multiply)(const mu_tile *tile);
    /* Turns `count` values, a multiple of MU_PANEL, into operands. */
    void (*store)(const float *values, void *out, size_t count);
    mu_dtype operand; /* what rows are turned into first: f32, their own type, or runs of i8 */
    size_t tile_rows; /* the most in a tile */
    /* How far ahead to prefetch for MU_STREAM_ROWS or fewer. More rows prefetch the next slice. */
    size_t stream_distance;
    bool spreads; /* whether those tiles are `spread` */
    /* May be NULL. For a lone row and a whole panel: takes 2 to MU_STREAMS whole slices side by
     * side, as memory is faster in several streams. `row_count` counts them. It gives the same
     * bits. */
    void (*multiply_slices)(const mu_tile *tile);
} mu_product;

/* Sets gate[i] to activation(gate[i]) * up[i], for `rows` times MU_PANEL values. */
typedef void (*mu_activate)(mu_activation activation, float *gate, const float *up, size_t rows);

/* Combines `count` arrays of `bytes` bytes, from first to last. `out` may be any of them. */
typedef void (*mu_fold)(const void *const *arrays, size_t count, void *out, size_t bytes);

/* The steps of reducing one type (see reduce.h). */
typedef struct mu_folds {
    mu_fold by_op[MU_OPS];                                      /* the average has none */
    void (*divide)(void *values, size_t divisor, size_t bytes); /* of floats alone */
} mu_folds;

/* Loops that find the limits of the machine, for a benchmark to compare the kernels with. */
typedef struct mu_probes {
    /* Does nothing but f32 multiply-adds. Returns the count of operations, two for each. */
    uint64_t (*multiply_add)(uint64_t rounds);
    /* Reads `size` bytes as `streams` equal parts side by side, prefetching `distance` bytes ahead
     * unless that is 0. A part is a multiple of 256 bytes. Returns the XOR of all 64-bit words. */
    uint64_t (*read)(const void *data, size_t size, size_t streams, size_t distance);
} mu_probes;

typedef struct mu_kernels {
    const char *isa;
    mu_product products[MU_FORMATS][MU_KERNEL_DTYPES]; /* by weights, then rows */
    mu_activate activate;
    void (*widen[MU_KERNEL_DTYPES])(const void *values, float *out, size_t count);
    void (*narrow[MU_KERNEL_DTYPES])(const float *values, void *out, size_t count);
    void (*add_scaled)(const float *values, float scale, float *sums, size_t count);
    mu_folds folds[MU_DTYPES]; /* f16 and bf16 have none */
    mu_updates updates;
    mu_probes probes; /* NULL in the reference */
} mu_kernels;

/* Has `product` multiply weights of one type by rows of every type. Fills in its operand, as f32,
 * and its `store`. */
void mu_kernels_set_f32_product(mu_kernels *kernels, mu_dtype weights, mu_product product);

/* Has it multiply weights of every quantised format likewise. Fills in its operand. */
void mu_kernels_set_int8_products(mu_kernels *kernels, mu_product product);

/* Gives those products another kernel, and keeps their operands. */
void mu_kernels_replace_int8_tiles(mu_kernels *kernels, void (*multiply)(const mu_tile *tile),
                                   size_t tile_rows);

/* The inputs that a float kernel sums in one chain, before it adds that to the slice's sum. Short
 * chains round less, which is worth their cost only for weights that are precise themselves. */
static inline size_t mu_chain_of(mu_dtype weights) {
    return weights == MU_BF16 ? MU_SLICE : 32;
}

/* The x87's long double has 10 bytes of value, and then whatever the memory held. */
static inline void mu_clear_padding(long double *value) {
    const size_t used = LDBL_MANT_DIG == 64 ? 10 : sizeof *value;
    memset((char *)value + used, 0, sizeof *value - used);
}

#endif
