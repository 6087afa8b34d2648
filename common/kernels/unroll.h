/* What turns one loop nest into a kernel for each size of tile. */
#ifndef MU_KERNELS_UNROLL_H
#define MU_KERNELS_UNROLL_H

#include <stdint.h>

#include "kernels/sizes.h"

/* A function whose callers pass constants, so that its loops unroll and its arrays become
 * registers. */
#define MU_TEMPLATE __attribute__((always_inline)) static inline

/* A sanitizer takes minutes to instrument the unrolled code, and checks the same accesses. Emulated
 * instructions are as slow to compile, and their build defines MU_ROLLED. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(MU_ROLLED)
#define MU_UNROLL
#elif defined(__clang__)
#define MU_UNROLL _Pragma("clang loop unroll(full)")
#else
#define MU_UNROLL _Pragma("GCC unroll 16")
#endif

/* These take an integer because the address may lie outside any object, which a prefetch allows. */
MU_TEMPLATE void mu_prefetch_l1(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

MU_TEMPLATE void mu_prefetch_l2(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* Prefetches from `ahead` until at least `due`, and returns how far it got. Within each aligned
 * 16 KiB the order is another: a cache line from each of the four pages in turn. */
MU_TEMPLATE uintptr_t mu_prefetch_spread(uintptr_t ahead, uintptr_t due) {
    const uintptr_t pages = 4;
    const uintptr_t page = 4096;
    for (; ahead < due; ahead += pages * MU_CACHE_LINE) {
        uintptr_t within = ahead % (pages * page);
        MU_UNROLL
        for (uintptr_t i = 0; i < pages; i++)
            mu_prefetch_l2(ahead - within + within / pages + i * page);
    }
    return ahead;
}

#endif
