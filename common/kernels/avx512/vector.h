/* What the shared kernels need of AVX-512 F and BW. */
#ifndef MU_KERNELS_AVX512_VECTOR_H
#define MU_KERNELS_AVX512_VECTOR_H

#include <immintrin.h>

#ifdef __AVX512F__
#define VECTOR_OPERAND "+v"
#else /* emulated */
#define VECTOR_OPERAND "+m"
#endif

#define VECTOR_BYTES 64
#include "kernels/lanes.inc"

MU_TEMPLATE floats multiply_add(floats a, floats b, floats sum) {
    return _mm512_fmadd_ps(a, b, sum);
}

MU_TEMPLATE floats load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

MU_TEMPLATE ints load_i8(const void *from) {
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

/* Of 16 bytes, for look_up to replace each byte of `codes` from. */
MU_TEMPLATE words load_table(const void *from) {
    return (words)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

MU_TEMPLATE words look_up(words table, words codes) {
    return (words)_mm512_shuffle_epi8((__m512i)table, (__m512i)codes);
}

#endif
