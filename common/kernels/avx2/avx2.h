/* Kernels for x86-64 with AVX2, FMA and F16C. Call nothing here on another CPU. */
#ifndef MU_KERNELS_AVX2_H
#define MU_KERNELS_AVX2_H

#include "kernels/kernels.h"

/* The `store` of a product whose operands are runs of int8. */
void mu_avx2_quantize(const float *values, void *out, size_t count);

void mu_avx2_install_quantized(mu_kernels *kernels);
void mu_avx2_install_products(mu_kernels *kernels);
void mu_avx2_install_activations(mu_kernels *kernels);
void mu_avx2_install_rows(mu_kernels *kernels);
void mu_avx2_install_folds(mu_kernels *kernels);
void mu_avx2_install_updates(mu_kernels *kernels);
void mu_avx2_install_probes(mu_kernels *kernels);

static inline void mu_avx2_install(mu_kernels *kernels) {
    mu_avx2_install_products(kernels);
    mu_avx2_install_quantized(kernels);
    mu_avx2_install_activations(kernels);
    mu_avx2_install_rows(kernels);
    mu_avx2_install_folds(kernels);
    mu_avx2_install_updates(kernels);
    mu_avx2_install_probes(kernels);
}

#endif
