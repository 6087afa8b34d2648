/* Quantised weights by sdot. */
#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"

enum {
    TILE_ROWS = 4,
    TILE_VECTORS = PANEL_VECTORS / 2,
    UNSIGNED_LEVELS = false,
};

MU_TEMPLATE ints add_dots(ints sums, words levels, words values) {
    return vdotq_s32(sums, (int8x16_t)levels, (int8x16_t)values);
}

#include "kernels/dots.inc"

void mu_neon_install_dotprod(mu_kernels *kernels) {
    mu_kernels_replace_int8_tiles(kernels, multiply_quantized, TILE_ROWS);
}
