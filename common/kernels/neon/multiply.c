/* Tiles in f32. Weights are widened in registers. */
#include "base/memory.h"
#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"

enum {
    TILE_ROWS = 5, /* by half a panel: 20 of the 32 registers hold sums */
    STREAM_DISTANCE = 2048,
};

/* One pass over a tile's steps. All but `first` are constants in the compiled code. */
typedef struct pass {
    mu_dtype dtype;
    size_t rows;
    size_t vectors; /* half of the panel's, or all */
    size_t first;
} pass;

MU_TEMPLATE size_t step_inputs(mu_dtype dtype) {
    return dtype == MU_BF16 ? 2 : 1;
}

MU_TEMPLATE floats load_weights(pass p, const unsigned char *step, size_t vector, size_t input) {
    size_t lane = (p.first + vector) * LANES;
    if (p.dtype == MU_F16)
        return load_f16(step + lane * sizeof(uint16_t));
    words bits = load_words(step + lane * sizeof(uint32_t));
    return (floats)(p.dtype == MU_F32 ? bits : input == 0 ? bits << 16 : bits & 0xFFFF0000U);
}

MU_TEMPLATE void add_step(pass p, const unsigned char *step, const float *inputs,
                          floats sums[][PANEL_VECTORS]) {
    MU_UNROLL
    for (size_t input = 0; input < step_inputs(p.dtype); input++) {
        /* Stops the compiler from keeping the pairs, for which it would spill sums. */
        __asm__ volatile("" ::: "memory");
        MU_UNROLL
        for (size_t v = 0; v < p.vectors; v++) {
            floats weights = load_weights(p, step, v, input);
            MU_UNROLL
            for (size_t row = 0; row < p.rows; row++)
                sums[row][v] = vfmaq_n_f32(sums[row][v], weights, inputs[row * MU_SLICE + input]);
        }
    }
}

/* Each of a tile's passes does its share of the prefetching. */
MU_TEMPLATE void run_pass(pass p, const mu_tile *tile) {
    const size_t passes = PANEL_VECTORS / p.vectors;
    const size_t ahead_bytes = tile->ahead_bytes / passes;
    const size_t step_bytes = tile->step_bytes;
    const unsigned char *step = tile->weights;
    const float *inputs = tile->rows;
    const float *end = inputs + tile->steps * step_inputs(p.dtype);
    uintptr_t ahead = tile->ahead + p.first / p.vectors * tile->steps * ahead_bytes;
    floats totals[TILE_ROWS][PANEL_VECTORS];
    memset(totals, 0, p.rows * sizeof *totals);
    while (inputs < end) {
        const float *stop = inputs + MU_MIN(mu_chain_of(p.dtype), (size_t)(end - inputs));
        floats sums[TILE_ROWS][PANEL_VECTORS] = {0};
        for (; inputs < stop; inputs += step_inputs(p.dtype), step += step_bytes) {
            mu_prefetch_l2(ahead);
            if (passes == 1 && p.dtype != MU_F16)
                mu_prefetch_l2(ahead + MU_CACHE_LINE);
            ahead += ahead_bytes;
            add_step(p, step, inputs, sums);
        }
        add_sums(sums, p.rows, p.vectors, (float *)totals);
    }
    add_sums(totals, p.rows, p.vectors, tile->sums + p.first * LANES);
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, mu_dtype dtype, size_t rows) {
    const size_t vectors = rows <= MU_STREAM_ROWS ? PANEL_VECTORS : PANEL_VECTORS / 2;
    for (size_t first = 0; first < PANEL_VECTORS; first += vectors)
        run_pass((pass){dtype, rows, vectors, first}, tile);
}

static void multiply(const mu_tile *tile) {
    MU_UNROLL
    for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++) {
        MU_UNROLL
        for (size_t rows = 1; rows <= TILE_ROWS; rows++)
            if ((mu_format)dtype == tile->format && rows == tile->row_count)
                multiply_rows(tile, dtype, rows);
    }
}

void mu_neon_install_products(mu_kernels *kernels) {
    const mu_product product = {
        .multiply = multiply, .tile_rows = TILE_ROWS, .stream_distance = STREAM_DISTANCE};
    for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++)
        mu_kernels_set_f32_product(kernels, dtype, product);
}
