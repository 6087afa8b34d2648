/* The loops of a quantised tile around its groups, as `multiply_quantized`. The file that includes
 * this has included patch.inc, and defined `add_group`, TILE_ROWS and TILE_VECTORS. */

MU_TEMPLATE void add_run(patch at, float *out) {
    for (at.first = 0; at.first < PANEL_VECTORS; at.first += at.vectors) {
        at.group = 0;
        add_group(at, out);
        at.group = 1;
        if (at.packing.groups > 1)
            add_group(at, out);
    }
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, mu_format format, size_t rows) {
    const mu_packing p = mu_packing_of(format);
    const size_t ahead_bytes = tile->ahead_bytes / p.runs;
    const uint8_t *end = tile->weights + tile->steps * p.step_bytes;
    const bool spread = rows <= MU_STREAM_ROWS && tile->spread;
    float *out = tile->sums;
    uintptr_t ahead = tile->ahead;
    uintptr_t due = ahead;
    patch at = {p, rows, .vectors = rows == 1 ? PANEL_VECTORS : TILE_VECTORS, .inputs = tile->rows};
    for (at.step = tile->weights; at.step < end; at.step += p.step_bytes) {
        for (size_t run = 0; run < p.runs; run++, at.inputs++) {
            due += ahead_bytes;
            if (spread)
                ahead = mu_prefetch_spread(ahead, due);
            else
                for (; ahead < due; ahead += MU_CACHE_LINE)
                    mu_prefetch_l2(ahead);
            at.run = at.step + p.runs_at + run * p.run_bytes;
            add_run(at, out);
        }
    }
}

MU_TEMPLATE void multiply_format(const mu_tile *tile, mu_format format) {
    MU_UNROLL
    for (size_t rows = 1; rows <= TILE_ROWS; rows++)
        if (rows == tile->row_count)
            multiply_rows(tile, format, rows);
}

static void multiply_quantized(const mu_tile *tile) {
    MU_UNROLL
    for (mu_format format = MU_Q8_0; format < MU_FORMATS; format++)
        if (format == tile->format)
            multiply_format(tile, format);
}
