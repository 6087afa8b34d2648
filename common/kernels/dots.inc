/* Tiles of quantised weights by int8 rows, for a set that can add the four products of a quad to a
 * lane. One loop nest is compiled for each format and height.
 *
 * The set includes its vector.h, and defines:
 *
 *     add_dots(sums, levels, values)    whose values are signed bytes
 *     UNSIGNED_LEVELS                   true if it takes the levels as unsigned
 *     TILE_ROWS, TILE_VECTORS           whose product is the registers that hold sums */
#include "base/memory.h"
#include "kernels/kernels.h"
#include "kernels/patch.inc"

#define SIGN_BITS 0x80808080U

/* Whether 128 is added to each level, to make it unsigned. */
MU_TEMPLATE bool is_lifted(mu_packing p) {
    return UNSIGNED_LEVELS && mu_has_signed_levels(p);
}

/* A plane's bits for one quad of inputs, moved to bit `place` of each byte. */
MU_TEMPLATE words load_plane(const uint8_t *plane, size_t bits, size_t quad, size_t place) {
    words bytes = load_words(plane + quad % bits * MU_CHUNK_BYTES);
    size_t from = quad / bits * bits;
    bytes = from >= place ? bytes >> (from - place) : bytes << (place - from);
    return bytes & (((1U << bits) - 1) << place) * 0x01010101U;
}

MU_TEMPLATE words load_levels(patch at, size_t vector, size_t quad) {
    const mu_packing p = at.packing;
    const uint8_t *run = at.run + vector * sizeof(words);
    words codes = load_plane(run + p.low_at, p.low_bits, quad, 0);
    if (p.high_bits > 0)
        codes |= load_plane(run + p.high_at, p.high_bits, quad, p.low_bits);
    uint32_t lift = is_lifted(p) ? SIGN_BITS : 0;
    return p.format.levels ? look_up(load_table(p.format.levels) ^ lift, codes) : codes ^ lift;
}

MU_TEMPLATE void sum_group(patch at, ints sums[][PANEL_VECTORS]) {
    const size_t quads = MU_QUADS / at.packing.groups;
    const int32_t zero = is_lifted(at.packing) ? 128 : at.packing.format.zero;
    MU_UNROLL
    for (size_t row = 0; row < at.rows; row++) {
        const int16_t *halves = at.inputs[row * MU_SLICE_RUNS].pair_sums[sum_index(at)];
        MU_UNROLL
        for (size_t v = 0; v < at.vectors; v++)
            sums[row][v] = (ints){0} - zero * (halves[0] + halves[1]);
    }
    MU_UNROLL
    for (size_t i = 0; i < quads; i++) {
        size_t quad = at.group * quads + i;
        words levels[PANEL_VECTORS];
        /* Loading a chunk again is cheaper than the spills that keeping it would cause. */
        __asm__ volatile("" ::: "memory");
        MU_UNROLL
        for (size_t v = 0; v < at.vectors; v++)
            levels[v] = load_levels(at, at.first + v, quad);
        MU_UNROLL
        for (size_t row = 0; row < at.rows; row++) {
            uint32_t values = 0;
            memcpy(&values, at.inputs[row * MU_SLICE_RUNS].values + quad * MU_QUAD, sizeof values);
            MU_UNROLL
            for (size_t v = 0; v < at.vectors; v++)
                sums[row][v] = add_dots(sums[row][v], levels[v], (words){0} + values);
        }
    }
}

MU_TEMPLATE floats to_floats(ints values) {
    return __builtin_convertvector(values, floats);
}

/* The group's scale, or its base. */
MU_TEMPLATE floats load_factor(patch at, size_t vector, bool base) {
    const mu_packing p = at.packing;
    const size_t lane = vector * LANES;
    const uint8_t *group = at.run + at.group * p.group_bytes + lane;
    if (p.format.scaling == MU_SCALE_POWER)
        return (floats)(((words)load_i8(at.step + lane) & UINT8_MAX) << 23);
    floats factor = load_f16(at.step + (base ? p.base_at : 0) + lane * sizeof(uint16_t));
    if (p.format.scaling == MU_SCALE_F16)
        return factor;
    if (p.format.scaling == MU_SCALE_BYTES)
        return factor * to_floats(load_i8(base ? group + MU_PANEL : group));
    return factor * to_floats(load_i8(group) >> (base ? 4 : 0) & 15);
}

MU_TEMPLATE void add_group(patch at, float *out) {
    const bool has_base = at.packing.format.has_base;
    ints sums[TILE_ROWS][PANEL_VECTORS];
    sum_group(at, sums);
    MU_UNROLL
    for (size_t v = 0; v < at.vectors; v++) {
        floats scale = load_factor(at, at.first + v, false);
        floats base = has_base ? load_factor(at, at.first + v, true) : scale;
        MU_UNROLL
        for (size_t row = 0; row < at.rows; row++) {
            const mu_int8_run *inputs = &at.inputs[row * MU_SLICE_RUNS];
            float *to = out + row * MU_PANEL + (at.first + v) * LANES;
            floats total =
                multiply_add(to_floats(sums[row][v]), scale * inputs->scale, load_floats(to));
            if (has_base)
                total = multiply_add(base, splat(inputs->sums[sum_index(at)]), total);
            store_floats(total, to);
        }
    }
}

#include "kernels/quantized_tiles.inc"
