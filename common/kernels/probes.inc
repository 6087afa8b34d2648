/* The loops of mu_probes. A set includes its vector.h, defines CHAINS as more than its units times
 * their latency, and includes this. */
#include "kernels/kernels.h"

enum {
    BURST = 2 * MU_CACHE_LINE
};

static uint64_t run_multipliers(uint64_t rounds) {
    floats factor = splat(0.001F);
    floats sums[CHAINS] = {0};
    for (uint64_t round = 0; round < rounds; round++) {
        MU_UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            floats sum = multiply_add(factor, factor, sums[i]);
            /* Hides the value from the compiler, so that it can drop no operation. */
            __asm__ volatile("" : VECTOR_OPERAND(sum));
            sums[i] = sum;
        }
    }
    return rounds * CHAINS * LANES * 2;
}

static uint64_t read_streams(const void *data, size_t size, size_t streams, size_t distance) {
    size_t part = size / streams;
    words sum = {0};
    for (size_t offset = 0; offset < part; offset += BURST) {
        for (size_t stream = 0; stream < streams; stream++) {
            const char *at = (const char *)data + stream * part + offset;
            if (distance > 0) {
                mu_prefetch_l2((uintptr_t)at + distance);
                mu_prefetch_l2((uintptr_t)at + distance + MU_CACHE_LINE);
            }
            words burst = {0};
            MU_UNROLL
            for (size_t i = 0; i < BURST; i += sizeof burst)
                burst ^= load_words(at + i);
            sum ^= burst;
        }
    }
    uint64_t total = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        total ^= (uint64_t)sum[lane] << lane % 2 * 32;
    return total;
}

static const mu_probes probes = {.multiply_add = run_multipliers, .read = read_streams};
