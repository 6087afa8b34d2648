/* What the shared kernels need of AVX2. */
#ifndef MU_KERNELS_AVX2_VECTOR_H
#define MU_KERNELS_AVX2_VECTOR_H

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_OPERAND "+x"
#include "kernels/lanes.inc"

MU_TEMPLATE floats multiply_add(floats a, floats b, floats sum) {
    return _mm256_fmadd_ps(a, b, sum);
}

/* These keep a NaN. */
MU_TEMPLATE floats at_most(float limit, floats x) {
    return _mm256_min_ps(splat(limit), x);
}

MU_TEMPLATE floats at_least(float limit, floats x) {
    return _mm256_max_ps(splat(limit), x);
}

#endif
