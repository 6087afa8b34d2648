/* Stands in for the compiler's header in the AVX-512 kernels, which are then built for any x86-64.
 */
#ifndef MU_TESTS_FOREIGN_IMMINTRIN_H
#define MU_TESTS_FOREIGN_IMMINTRIN_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "tensor/dtype.h"

/* Conversions that SIMDe 0.7 lacks. */

static inline __m512 widen_halves(__m256i halves) {
    float values[16];
    mu_dtype_lookup(MU_F16)->widen(&halves, values, 16);
    return _mm512_loadu_ps(values);
}

static inline __m512i widen_bytes(__m128i bytes) {
    int32_t values[16];
    for (size_t i = 0; i < 16; i++)
        values[i] = (int)((const int8_t *)&bytes)[i];
    return _mm512_loadu_si512(values);
}

static inline __m256i narrow_to_bf16(__m512 floats) {
    float values[16];
    uint16_t halves[16];
    _mm512_storeu_ps(values, floats);
    mu_dtype_lookup(MU_BF16)->narrow(values, halves, 16);
    return _mm256_loadu_si256(halves);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): Intel's names. */
#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps widen_halves
#endif
#ifndef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 widen_bytes
#endif
#ifndef _mm512_cvtneps_pbh
#define _mm512_cvtneps_pbh narrow_to_bf16
#endif
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
