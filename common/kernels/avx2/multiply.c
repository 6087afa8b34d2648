/* Tiles in f32. Weights are widened in registers, on ports that the multiply-adds leave free. */
#include <immintrin.h>

#include "kernels/avx2/avx2.h"
#include "kernels/unroll.h"

enum {
    LANES = 8,
    PANEL_VECTORS = MU_PANEL / LANES,
    TILE_ROWS = 6, /* by half a panel: 12 of the 16 registers hold sums */
};

/* The weights of a step's `input` for the outputs of one vector. */
MU_TEMPLATE __m256 load_weights(mu_dtype dtype, const unsigned char *step, size_t vector,
                                size_t input) {
    if (dtype == MU_F16)
        return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)step + vector));
    __m256i words = _mm256_loadu_si256((const __m256i_u *)step + vector);
    if (dtype == MU_BF16)
        words = input == 0 ? _mm256_slli_epi32(words, 16)
                           : _mm256_and_si256(words, _mm256_set1_epi32(~0xFFFF));
    return _mm256_castsi256_ps(words);
}

MU_TEMPLATE void store_sums(const mu_tile *tile, __m256 sums[][PANEL_VECTORS], size_t rows,
                            size_t first, size_t vectors) {
    float *out = tile->sums + first * LANES;
    bool resumed = tile->resumed;
    MU_UNROLL
    for (size_t row = 0; row < rows; row++) {
        MU_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            float *at = out + row * MU_PANEL + v * LANES;
            if (resumed)
                sums[row][v] += _mm256_load_ps(at);
            _mm256_store_ps(at, sums[row][v]);
        }
    }
}

/* Computes `vectors` of the panel's vectors, from `first` on. */
MU_TEMPLATE void multiply_part(const mu_tile *tile, mu_dtype dtype, size_t rows, size_t first,
                               size_t vectors) {
    const size_t step_inputs = dtype == MU_BF16 ? 2 : 1;
    const unsigned char *step = tile->weights;
    const float *inputs = tile->rows;
    const float *end = inputs + tile->steps * step_inputs;
    size_t ahead_bytes = tile->ahead_bytes * vectors / PANEL_VECTORS;
    uintptr_t ahead = tile->ahead + first / vectors * tile->steps * ahead_bytes;
    __m256 sums[TILE_ROWS][PANEL_VECTORS] = {0};

    for (; inputs < end; inputs += step_inputs, step += tile->step_bytes, ahead += ahead_bytes) {
        mu_prefetch_l2(ahead);
        if (vectors == PANEL_VECTORS && dtype != MU_F16)
            mu_prefetch_l2(ahead + MU_CACHE_LINE);
        MU_UNROLL
        for (size_t input = 0; input < step_inputs; input++) {
            __m256 weights[PANEL_VECTORS];
            /* There is no register to spare, so have the compiler load each pair again. */
            __asm__("" : "+r"(step));
            MU_UNROLL
            for (size_t v = 0; v < vectors; v++)
                weights[v] = load_weights(dtype, step, first + v, input);
            MU_UNROLL
            for (size_t row = 0; row < rows; row++) {
                __m256 value = _mm256_set1_ps(inputs[row * MU_SLICE + input]);
                MU_UNROLL
                for (size_t v = 0; v < vectors; v++)
                    sums[row][v] = _mm256_fmadd_ps(weights[v], value, sums[row][v]);
            }
        }
    }
    store_sums(tile, sums, rows, first, vectors);
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, mu_dtype dtype, size_t rows) {
    if (rows <= 2) {
        multiply_part(tile, dtype, rows, 0, PANEL_VECTORS);
    } else {
        multiply_part(tile, dtype, rows, 0, PANEL_VECTORS / 2);
        multiply_part(tile, dtype, rows, PANEL_VECTORS / 2, PANEL_VECTORS / 2);
    }
}

MU_TEMPLATE void multiply(const mu_tile *tile, mu_dtype dtype) {
    switch (tile->row_count) {
    case 1:
        multiply_rows(tile, dtype, 1);
        break;
    case 2:
        multiply_rows(tile, dtype, 2);
        break;
    case 3:
        multiply_rows(tile, dtype, 3);
        break;
    case 4:
        multiply_rows(tile, dtype, 4);
        break;
    case 5:
        multiply_rows(tile, dtype, 5);
        break;
    default:
        multiply_rows(tile, dtype, TILE_ROWS);
    }
}

static void multiply_f32(const mu_tile *tile) {
    multiply(tile, MU_F32);
}

static void multiply_f16(const mu_tile *tile) {
    multiply(tile, MU_F16);
}

static void multiply_bf16(const mu_tile *tile) {
    multiply(tile, MU_BF16);
}

void mu_avx2_install_products(mu_kernels *kernels) {
    mu_kernels_set_f32_product(kernels, MU_F32, multiply_f32, TILE_ROWS);
    mu_kernels_set_f32_product(kernels, MU_F16, multiply_f16, TILE_ROWS);
    mu_kernels_set_f32_product(kernels, MU_BF16, multiply_bf16, TILE_ROWS);
}
