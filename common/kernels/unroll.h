/* What turns one loop nest into a kernel for each size of tile. */
#ifndef MU_KERNELS_UNROLL_H
#define MU_KERNELS_UNROLL_H

#include <stdint.h>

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

#endif
