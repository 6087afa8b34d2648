#include "kernels/quantized.h"

#include <string.h>

#include "tensor/blocks.h"

/* Puts `bits` bits of each of a run's codes, from bit `place` on, in one lane of a plane. */
MU_TEMPLATE void pack_plane(const uint8_t *codes, size_t place, size_t bits, uint8_t *lane) {
    uint32_t quads[MU_QUADS];
    memcpy(quads, codes, sizeof quads);
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    MU_UNROLL
    for (size_t chunk = 0; chunk < bits; chunk++) {
        uint32_t word = 0;
        MU_UNROLL
        for (size_t shift = 0; shift < MU_QUADS; shift += bits)
            word |= (quads[chunk + shift] >> place & mask) << shift;
        memcpy(lane + chunk * MU_CHUNK_BYTES, &word, sizeof word);
    }
}

MU_TEMPLATE void pack_group(mu_packing p, const mu_open_block *block, size_t group, uint8_t *lane) {
    lane[0] = (uint8_t)block->group_scales[group];
    if (p.format.scaling == MU_SCALE_NIBBLES)
        lane[0] |= (uint8_t)(block->group_bases[group] << 4);
    else if (p.format.has_base)
        lane[MU_PANEL] = (uint8_t)block->group_bases[group];
}

MU_TEMPLATE void pack_block(mu_packing p, const mu_open_block *block, size_t lane, uint8_t *step) {
    if (p.format.scaling == MU_SCALE_POWER)
        step[lane] = (uint8_t)block->scale;
    else
        memcpy(step + lane * sizeof block->scale, &block->scale, sizeof block->scale);
    if (p.format.has_base)
        memcpy(step + p.base_at + lane * sizeof block->base, &block->base, sizeof block->base);
    for (size_t run = 0; run < p.runs; run++) {
        uint8_t *at = step + p.runs_at + run * p.run_bytes;
        const uint8_t *codes = block->codes + run * MU_RUN;
        for (size_t group = 0; p.group_bytes > 0 && group < p.groups; group++)
            pack_group(p, block, run * p.groups + group, at + group * p.group_bytes + lane);
        pack_plane(codes, 0, p.low_bits, at + p.low_at + lane * MU_QUAD);
        if (p.high_bits > 0)
            pack_plane(codes, p.low_bits, p.high_bits, at + p.high_at + lane * MU_QUAD);
    }
}

/* A step's blocks are all opened first, so that no load waits on a narrower store. */
MU_TEMPLATE void pack(mu_format format, const uint8_t *rows, size_t count, size_t steps,
                      uint8_t *panel) {
    const mu_packing p = mu_packing_of(format);
    mu_block_opener open = mu_block_opener_of(format);
    mu_open_block blocks[MU_PANEL];
    for (size_t step = 0; step < steps; step++) {
        for (size_t lane = 0; lane < count; lane++)
            open(rows + (lane * steps + step) * p.format.block_bytes, &blocks[lane]);
        for (size_t lane = 0; lane < count; lane++)
            pack_block(p, &blocks[lane], lane, panel + step * p.step_bytes);
    }
}

void mu_quantized_pack(mu_format format, const uint8_t *rows, size_t count, size_t steps,
                       uint8_t *panel) {
    MU_UNROLL
    for (mu_format each = MU_Q8_0; each < MU_FORMATS; each++)
        if (each == format)
            pack(each, rows, count, steps, panel);
}
