/* What the shared kernels need of NEON. */
#ifndef MU_KERNELS_NEON_VECTOR_H
#define MU_KERNELS_NEON_VECTOR_H

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_OPERAND "+w"
#include "kernels/lanes.inc"

MU_TEMPLATE floats multiply_add(floats a, floats b, floats sum) {
    return vfmaq_f32(sum, a, b);
}

/* These keep a NaN. */
MU_TEMPLATE floats at_most(float limit, floats x) {
    return vminq_f32(splat(limit), x);
}

MU_TEMPLATE floats at_least(float limit, floats x) {
    return vmaxq_f32(splat(limit), x);
}

MU_TEMPLATE floats load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

MU_TEMPLATE ints load_i8(const void *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(bytes)))));
}

/* Of 16 bytes, for look_up to replace each byte of `codes` from. */
MU_TEMPLATE words load_table(const void *from) {
    return load_words(from);
}

MU_TEMPLATE words look_up(words table, words codes) {
    return (words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)codes);
}

#endif
