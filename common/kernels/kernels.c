#include "kernels/kernels.h"

#include <string.h>

static void store_inner_f32(const float *values, size_t rows, void *out) {
    float *to = out;
    for (size_t row = 0; row < rows; row++, values += MU_HALF_PANEL, to += MU_SLICE)
        memcpy(to, values, MU_HALF_PANEL * sizeof *values);
}

void mu_kernels_set_f32_product(mu_kernels *kernels, mu_dtype weights,
                                void (*multiply)(const mu_tile *tile), size_t tile_rows) {
    for (size_t rows = 0; rows < MU_KERNEL_DTYPES; rows++)
        kernels->products[weights][rows] =
            (mu_product){multiply, store_inner_f32, MU_F32, tile_rows};
}
