/* Quantised weights on a CPU with no dot product, such as a Raspberry Pi 4's. */
#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"

enum {
    TILE_ROWS = 4,
    TILE_VECTORS = PANEL_VECTORS / 2,
    UNSIGNED_LEVELS = false,
    STREAM_DISTANCE = 2048,
};

/* Two products fit 16 bits, as no value is -128. */
MU_TEMPLATE ints add_dots(ints sums, words levels, words values) {
    int16x8_t first = vmull_s8(vget_low_s8((int8x16_t)levels), vget_low_s8((int8x16_t)values));
    int16x8_t last = vmull_high_s8((int8x16_t)levels, (int8x16_t)values);
    return vpadalq_s16(sums, vpaddq_s16(first, last));
}

#include "kernels/dots.inc"

void mu_neon_install_quantized(mu_kernels *kernels) {
    mu_kernels_set_int8_products(kernels, (mu_product){.multiply = multiply_quantized,
                                                       .store = mu_neon_quantize,
                                                       .tile_rows = TILE_ROWS,
                                                       .stream_distance = STREAM_DISTANCE});
}
