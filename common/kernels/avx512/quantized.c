/* Quantised weights by vpdpbusd. */
#include "kernels/avx512/avx512.h"
#include "kernels/avx512/vector.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = PANEL_VECTORS,
    UNSIGNED_LEVELS = true,
};

MU_TEMPLATE ints add_dots(ints sums, words levels, words values) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)levels, (__m512i)values);
}

#include "kernels/dots.inc"

void mu_avx512_install_quantized(mu_kernels *kernels) {
    mu_kernels_replace_int8_tiles(kernels, multiply_quantized, TILE_ROWS);
}
