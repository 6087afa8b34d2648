#include "kernels/kernels.h"

#include <string.h>

static void store_inner_f32(const float *values, size_t rows, void *out) {
    float *to = out;
    for (size_t row = 0; row < rows; row++, values += MU_HALF_PANEL, to += MU_SLICE)
        memcpy(to, values, MU_HALF_PANEL * sizeof *values);
}

void mu_kernels_set_f32_product(mu_kernels *kernels, mu_dtype weights, mu_product product) {
    product.operand = MU_F32;
    product.store_inner = store_inner_f32;
    for (size_t rows = 0; rows < MU_KERNEL_DTYPES; rows++)
        kernels->products[weights][rows] = product;
}
