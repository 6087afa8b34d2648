#include "kernels/quantized.h"

#include <string.h>

#include "kernels/transpose.h"
#include "tensor/blocks.h"

/* Puts `bits` bits of each of a run's codes, from bit `place` on, in four lanes of a plane. */
MU_TEMPLATE void pack_plane(const mu_words *quads, size_t place, size_t bits, uint8_t *lanes) {
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    mu_words chunks[MU_QUADS] = {0};
    MU_UNROLL
    for (size_t quad = 0; quad < MU_QUADS; quad++)
        chunks[quad % bits] |= (quads[quad] >> place & mask) << quad / bits * bits;
    MU_UNROLL
    for (size_t chunk = 0; chunk < MU_QUADS; chunk++)
        if (chunk < bits)
            memcpy(lanes + chunk * MU_CHUNK_BYTES, &chunks[chunk], sizeof *chunks);
}

MU_TEMPLATE void pack_codes(mu_packing p, const mu_open_block *blocks, size_t run, uint8_t *out) {
    for (size_t lane = 0; lane < MU_PANEL; lane += MU_WORDS) {
        const uint8_t *codes = (const uint8_t *)&blocks[lane] + run * MU_RUN;
        mu_words quads[MU_QUADS];
        mu_transpose_words(codes, sizeof *blocks, quads);
        mu_transpose_words(codes + sizeof *quads, sizeof *blocks, quads + MU_WORDS);
        pack_plane(quads, 0, p.low_bits, out + p.low_at + lane * MU_QUAD);
        if (p.high_bits > 0)
            pack_plane(quads, p.low_bits, p.high_bits, out + p.high_at + lane * MU_QUAD);
    }
}

MU_TEMPLATE void pack_group(mu_packing p, const mu_open_block *block, size_t group, uint8_t *lane) {
    lane[0] = (uint8_t)block->group_scales[group];
    if (p.format.scaling == MU_SCALE_NIBBLES)
        lane[0] |= (uint8_t)(block->group_bases[group] << 4);
    else if (p.format.has_base)
        lane[MU_PANEL] = (uint8_t)block->group_bases[group];
}

MU_TEMPLATE void pack_scales(mu_packing p, const mu_open_block *block, size_t lane, uint8_t *step) {
    if (p.format.scaling == MU_SCALE_POWER)
        step[lane] = (uint8_t)block->scale;
    else
        memcpy(step + lane * sizeof block->scale, &block->scale, sizeof block->scale);
    if (p.format.has_base)
        memcpy(step + p.base_at + lane * sizeof block->base, &block->base, sizeof block->base);
    MU_UNROLL
    for (size_t group = 0; group < p.runs * p.groups; group++)
        if (p.group_bytes > 0)
            pack_group(p, block, group,
                       step + p.runs_at + group / p.groups * p.run_bytes +
                           group % p.groups * p.group_bytes + lane);
}

MU_TEMPLATE void pack(mu_format format, const uint8_t *rows, size_t count, size_t steps,
                      uint8_t *panel) {
    const mu_packing p = mu_packing_of(format);
    mu_block_opener open = mu_block_opener_of(format);
    mu_open_block blocks[MU_PANEL] = {0};
    for (size_t step = 0; step < steps; step++, panel += p.step_bytes) {
        for (size_t lane = 0; lane < count; lane++)
            open(rows + (lane * steps + step) * p.format.block_bytes, &blocks[lane]);
        for (size_t lane = 0; lane < count; lane++)
            pack_scales(p, &blocks[lane], lane, panel);
        for (size_t run = 0; run < p.runs; run++)
            pack_codes(p, blocks, run, panel + p.runs_at + run * p.run_bytes);
    }
}

void mu_quantized_pack(mu_format format, const uint8_t *rows, size_t count, size_t steps,
                       uint8_t *panel) {
    MU_UNROLL
    for (mu_format each = MU_Q8_0; each < MU_FORMATS; each++)
        if (each == format)
            pack(each, rows, count, steps, panel);
}
