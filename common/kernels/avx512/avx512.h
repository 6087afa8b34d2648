/* Kernels for x86-64 with AVX-512 F, BW and VNNI, and one that needs BF16 too. Call nothing here on
 * another CPU. */
#ifndef MU_KERNELS_AVX512_H
#define MU_KERNELS_AVX512_H

#include "kernels/kernels.h"

void mu_avx512_install_quantized(mu_kernels *kernels);
void mu_avx512_install_folds(mu_kernels *kernels);
void mu_avx512_install_updates(mu_kernels *kernels);
void mu_avx512_install_probes(mu_kernels *kernels);

static inline void mu_avx512_install_vnni(mu_kernels *kernels) {
    mu_avx512_install_quantized(kernels);
    mu_avx512_install_folds(kernels);
    mu_avx512_install_updates(kernels);
    mu_avx512_install_probes(kernels);
}

void mu_avx512_install_bf16(mu_kernels *kernels);

#endif
