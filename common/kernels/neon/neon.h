/* Kernels for AArch64. Its vectors are as wide as the reference's, whose folds and optimisers it
 * therefore keeps. */
#ifndef MU_KERNELS_NEON_H
#define MU_KERNELS_NEON_H

#include "kernels/kernels.h"

/* The `store` of a product whose operands are runs of int8. */
void mu_neon_quantize(const float *values, void *out, size_t count);

void mu_neon_install_products(mu_kernels *kernels);
void mu_neon_install_quantized(mu_kernels *kernels);
void mu_neon_install_rows(mu_kernels *kernels);
void mu_neon_install_probes(mu_kernels *kernels);

static inline void mu_neon_install(mu_kernels *kernels) {
    mu_neon_install_products(kernels);
    mu_neon_install_quantized(kernels);
    mu_neon_install_rows(kernels);
    mu_neon_install_probes(kernels);
}

/* Only on a CPU that has the dot-product instructions. */
void mu_neon_install_dotprod(mu_kernels *kernels);

#endif
