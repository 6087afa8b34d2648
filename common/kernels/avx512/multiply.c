/* Tiles of bf16 weights by bf16 rows, with the instruction that adds two products to an f32. */
#include "kernels/avx512/avx512.h"
#include "kernels/avx512/vector.h"

enum {
    TILE_ROWS = 8,
    SPREAD_DISTANCE = 20 * 1024,
};

MU_TEMPLATE __m512bh broadcast_pair(const uint16_t *inputs) {
    int32_t pair = 0;
    memcpy(&pair, inputs, sizeof pair);
    return (__m512bh)_mm512_set1_epi32(pair);
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, size_t rows) {
    const unsigned char *step = tile->weights;
    const uint16_t *inputs = tile->rows;
    const uint16_t *end = inputs + 2 * tile->steps;
    const bool spread = rows <= MU_STREAM_ROWS && tile->spread;
    uintptr_t ahead = tile->ahead;
    uintptr_t fetched = ahead;
    uintptr_t rows_ahead = (uintptr_t)(inputs + rows * MU_SLICE);
    floats sums[TILE_ROWS][PANEL_VECTORS] = {0};

    for (; inputs < end; inputs += 2, step += tile->step_bytes, ahead += tile->ahead_bytes) {
        mu_prefetch_l1(rows_ahead += rows * 2 * sizeof *inputs);
        if (spread)
            fetched = mu_prefetch_spread(fetched, ahead + tile->ahead_bytes);
        __m512bh weights[PANEL_VECTORS];
        MU_UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            if (!spread)
                mu_prefetch_l2(ahead + v * MU_CACHE_LINE);
            weights[v] = (__m512bh)_mm512_loadu_si512(step + v * MU_CACHE_LINE);
        }
        MU_UNROLL
        for (size_t row = 0; row < rows; row++) {
            __m512bh pair = broadcast_pair(inputs + row * MU_SLICE);
            MU_UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                sums[row][v] = _mm512_dpbf16_ps(sums[row][v], weights[v], pair);
        }
    }
    add_sums(sums, rows, PANEL_VECTORS, tile->sums);
}

static void multiply(const mu_tile *tile) {
    MU_UNROLL
    for (size_t rows = 1; rows <= TILE_ROWS; rows++)
        if (rows == tile->row_count)
            multiply_rows(tile, rows);
}

static void store(const float *values, void *out, size_t count) {
    for (uint16_t *to = out; count > 0; count -= LANES, values += LANES, to += LANES)
        _mm256_storeu_si256((void *)to, (__m256i)_mm512_cvtneps_pbh(_mm512_loadu_ps(values)));
}

/* A Xeon prefetches within each page, and one core reads a third faster with four under way. */
static void spread_prefetches(mu_product *product) {
    product->spreads = true;
    product->stream_distance = SPREAD_DISTANCE;
}

void mu_avx512_install_bf16(mu_kernels *kernels) {
    kernels->products[MU_BF16][MU_BF16] = (mu_product){
        .multiply = multiply,
        .store = store,
        .operand = MU_BF16,
        .tile_rows = TILE_ROWS,
        .stream_distance = 0, /* a loop this short runs far enough ahead by itself */
    };
    if (!__builtin_cpu_is("intel"))
        return;
    spread_prefetches(&kernels->products[MU_BF16][MU_BF16]);
    for (mu_format format = MU_Q8_0; format < MU_FORMATS; format++)
        for (size_t rows = 0; rows < MU_KERNEL_DTYPES; rows++)
            spread_prefetches(&kernels->products[format][rows]);
}
