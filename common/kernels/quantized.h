/* Quantised weights as they are packed, and the int8 rows that they multiply.
 *
 * A step of a panel is one block of each of its outputs. Every field has a value for each lane in
 * turn, and they are, as far as the format has them:
 *
 *     the block's scale, and its base
 *     for each run of 32 inputs:
 *         for each group in the run: its scale, and its base
 *         the low plane of the codes, of 2, 4 or 8 bits; and the high one, of 1 or 2
 *
 * A plane of N bits is N chunks, with four bytes for each lane. The codes of inputs 4q to 4q + 3
 * are in the four bytes of chunk q % N, from bit q / N * N. So one load, a shift and a mask give
 * the operand of a dot-product instruction. */
#ifndef MU_KERNELS_QUANTIZED_H
#define MU_KERNELS_QUANTIZED_H

#include "kernels/sizes.h"
#include "kernels/unroll.h"
#include "tensor/format.h"

enum {
    MU_QUAD = 4,
    MU_QUADS = MU_RUN / MU_QUAD,
    MU_CHUNK_BYTES = MU_PANEL * MU_QUAD,
    MU_SLICE_RUNS = MU_SLICE / MU_RUN,
    MU_INT8_STEPS = 127,
};

/* Every size and offset is in bytes, for a whole panel. */
typedef struct mu_packing {
    mu_format_info format;
    size_t low_bits, high_bits;
    size_t runs, groups; /* in a step, and in a run */
    size_t base_at;      /* in a step, as is the next */
    size_t runs_at;
    size_t group_bytes;
    size_t low_at, high_at; /* in a run */
    size_t run_bytes, step_bytes;
} mu_packing;

MU_TEMPLATE mu_packing mu_packing_of(mu_format format) {
    mu_packing p = {.format = mu_formats[format]};
    size_t fields = p.format.has_base ? 2 : 1;
    p.low_bits = p.format.bits == 8 ? 8 : p.format.bits >= 4 ? 4 : 2;
    p.high_bits = p.format.bits - p.low_bits;
    p.runs = p.format.block_values / MU_RUN;
    p.groups = p.format.group == MU_RUN ? 1 : 2;
    p.base_at = p.format.scaling == MU_SCALE_POWER ? MU_PANEL : MU_PANEL * sizeof(uint16_t);
    p.runs_at = fields * p.base_at;
    if (p.runs > 1)
        p.group_bytes = p.format.scaling == MU_SCALE_NIBBLES ? MU_PANEL : fields * MU_PANEL;
    p.low_at = p.groups * p.group_bytes;
    p.high_at = p.low_at + p.low_bits * MU_CHUNK_BYTES;
    p.run_bytes = p.high_at + p.high_bits * MU_CHUNK_BYTES;
    p.step_bytes = p.runs_at + p.runs * p.run_bytes;
    return p;
}

/* Whether its levels take a whole signed byte. The others' are from 0 to 63. */
MU_TEMPLATE bool mu_has_signed_levels(mu_packing p) {
    return p.format.bits == 8 || p.format.levels == mu_iq4_levels;
}

/* Packs `count` rows of `steps` blocks, as a checkpoint has them, into the first lanes of a panel.
 */
void mu_quantized_pack(mu_format format, const uint8_t *rows, size_t count, size_t steps,
                       uint8_t *panel);

/* 32 values of a row, each a multiple of `scale`, in one cache line. The sums spare a kernel from
 * subtracting zeros and adding bases weight by weight. They are of the first 16 values, of the
 * last 16, and of all. */
typedef struct mu_int8_run {
    int8_t values[MU_RUN];
    float scale;
    float sums[3];           /* times the scale */
    int16_t pair_sums[3][2]; /* of the first two values of each quad, and of the last two */
    uint32_t unused;
} mu_int8_run;

/* Fills in the rest of the sums, from the scale and the `pair_sums` of both halves. */
static inline void mu_int8_run_total(mu_int8_run *run) {
    for (size_t i = 0; i < 2; i++)
        run->pair_sums[2][i] = (int16_t)(run->pair_sums[0][i] + run->pair_sums[1][i]);
    for (size_t i = 0; i < 3; i++)
        run->sums[i] = run->scale * (float)(run->pair_sums[i][0] + run->pair_sums[i][1]);
}

_Static_assert(sizeof(mu_int8_run) == MU_CACHE_LINE, "an operand has two bytes for each value");

#endif
