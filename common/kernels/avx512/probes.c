#include <immintrin.h>

#include "kernels/avx512/avx512.h"
#include "kernels/unroll.h"

enum {
    LANES = 16,
    CHAINS = 12, /* more than the units times their latency */
};

/* The empty assembly hides the values from the compiler, so that it can drop no operation. */
static uint64_t multiply_add(uint64_t rounds) {
    __m512 factor = _mm512_set1_ps(0.001F);
    __m512 sums[CHAINS] = {0};
    for (uint64_t round = 0; round < rounds; round++) {
        MU_UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            __m512 sum = _mm512_fmadd_ps(factor, factor, sums[i]);
            __asm__ volatile("" : "+v"(sum));
            sums[i] = sum;
        }
    }
    return rounds * CHAINS * LANES * 2;
}

void mu_avx512_install_probes(mu_kernels *kernels) {
    kernels->probes.multiply_add = multiply_add;
}
