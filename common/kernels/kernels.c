#include "kernels/kernels.h"

#include <string.h>

static void store_f32(const float *values, void *out, size_t count) {
    memcpy(out, values, count * sizeof *values);
}

static void set_product(mu_kernels *kernels, mu_format weights, mu_product product) {
    for (size_t rows = 0; rows < MU_KERNEL_DTYPES; rows++)
        kernels->products[weights][rows] = product;
}

void mu_kernels_set_f32_product(mu_kernels *kernels, mu_dtype weights, mu_product product) {
    product.operand = MU_F32;
    product.store = store_f32;
    set_product(kernels, (mu_format)weights, product);
}

void mu_kernels_set_int8_products(mu_kernels *kernels, mu_product product) {
    product.operand = MU_I8;
    for (mu_format format = MU_Q8_0; format < MU_FORMATS; format++)
        set_product(kernels, format, product);
}

void mu_kernels_replace_int8_tiles(mu_kernels *kernels, void (*multiply)(const mu_tile *tile),
                                   size_t tile_rows) {
    mu_product product = kernels->products[MU_Q8_0][MU_F32];
    product.multiply = multiply;
    product.tile_rows = tile_rows;
    mu_kernels_set_int8_products(kernels, product);
}
