/* Tiles of bf16 weights by bf16 rows, with the instruction that adds two products to an f32. */
#include <immintrin.h>
#include <string.h>

#include "kernels/avx512/avx512.h"
#include "kernels/unroll.h"

enum {
    LANES = 16,
    PANEL_VECTORS = MU_PANEL / LANES,
    TILE_ROWS = 8,
};

MU_TEMPLATE __m512bh broadcast_pair(const uint16_t *inputs) {
    int32_t pair = 0;
    memcpy(&pair, inputs, sizeof pair);
    return (__m512bh)_mm512_set1_epi32(pair);
}

MU_TEMPLATE void store_sums(const mu_tile *tile, __m512 sums[][PANEL_VECTORS], size_t rows) {
    float *out = tile->sums;
    MU_UNROLL
    for (size_t row = 0; row < rows; row++) {
        MU_UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            float *at = out + row * MU_PANEL + v * LANES;
            _mm512_store_ps(at, _mm512_load_ps(at) + sums[row][v]);
        }
    }
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, size_t rows) {
    const unsigned char *step = tile->weights;
    const uint16_t *inputs = tile->rows;
    const uint16_t *end = inputs + 2 * tile->steps;
    uintptr_t ahead = tile->ahead;
    uintptr_t rows_ahead = (uintptr_t)(inputs + rows * MU_SLICE);
    __m512 sums[TILE_ROWS][PANEL_VECTORS] = {0};

    for (; inputs < end; inputs += 2, step += tile->step_bytes, ahead += tile->ahead_bytes) {
        mu_prefetch_l1(rows_ahead += rows * 2 * sizeof *inputs);
        __m512bh weights[PANEL_VECTORS];
        MU_UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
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
    store_sums(tile, sums, rows);
}

static void multiply(const mu_tile *tile) {
    MU_UNROLL
    for (size_t rows = 1; rows <= TILE_ROWS; rows++)
        if (rows == tile->row_count)
            multiply_rows(tile, rows);
}

static void store(const float *values, void *out, size_t count) {
    for (__m256i_u *to = out; count > 0; count -= LANES, values += LANES, to++)
        _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(_mm512_loadu_ps(values)));
}

void mu_avx512_install_products(mu_kernels *kernels) {
    kernels->products[MU_BF16][MU_BF16] = (mu_product){
        .multiply = multiply,
        .store = store,
        .operand = MU_BF16,
        .tile_rows = TILE_ROWS,
        .stream_distance = 0, /* a loop this short runs far enough ahead by itself */
    };
}
