#include <immintrin.h>

#include "kernels/avx2/avx2.h"
#include "kernels/unroll.h"

enum {
    LANES = 8,
    CHAINS = 12, /* more than the units times their latency */
    BURST = 2 * MU_CACHE_LINE,
};

/* The empty assembly hides the values from the compiler, so that it can drop no operation. */
static uint64_t multiply_add(uint64_t rounds) {
    __m256 factor = _mm256_set1_ps(0.001F);
    __m256 sums[CHAINS] = {0};
    for (uint64_t round = 0; round < rounds; round++) {
        MU_UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            __m256 sum = _mm256_fmadd_ps(factor, factor, sums[i]);
            __asm__ volatile("" : "+x"(sum));
            sums[i] = sum;
        }
    }
    return rounds * CHAINS * LANES * 2;
}

static uint64_t read_streams(const void *data, size_t size, size_t streams, size_t distance) {
    size_t part = size / streams;
    __m256i sum = _mm256_setzero_si256();
    for (size_t offset = 0; offset < part; offset += BURST) {
        for (size_t stream = 0; stream < streams; stream++) {
            const __m256i_u *at = (const __m256i_u *)((const char *)data + stream * part + offset);
            if (distance > 0) {
                mu_prefetch_l2((uintptr_t)at + distance);
                mu_prefetch_l2((uintptr_t)at + distance + MU_CACHE_LINE);
            }
            sum ^= (at[0] ^ at[1]) ^ (at[2] ^ at[3]);
        }
    }
    return (uint64_t)(sum[0] ^ sum[1] ^ sum[2] ^ sum[3]);
}

void mu_avx2_install_probes(mu_kernels *kernels) {
    kernels->probes = (mu_probes){.multiply_add = multiply_add, .read = read_streams};
}
