#include "tensor/dtype.h"

#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7F800000U

typedef union f32_bits {
    float value;
    uint32_t bits;
} f32_bits;

static void widen_f32(const void *values, float *out, size_t count) {
    memcpy(out, values, count * sizeof *out);
}

static void narrow_f32(const float *values, void *out, size_t count) {
    memcpy(out, values, count * sizeof *values);
}

static void widen_bf16(const void *values, float *out, size_t count) {
    const uint16_t *halves = values;
    for (size_t i = 0; i < count; i++)
        out[i] = (f32_bits){.bits = (uint32_t)halves[i] << 16}.value;
}

static void narrow_bf16(const float *values, void *out, size_t count) {
    uint16_t *halves = out;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (f32_bits){.value = values[i]}.bits;
        bool nan = (bits & ~F32_SIGN) > F32_INFINITY;
        halves[i] = (uint16_t)((nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    }
}

/* f32 and f16 exponents differ by this much, in f32's position. */
#define F16_REBIAS ((127U - 15) << 23)

static float from_f16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFFU;
    f32_bits result = {.bits = (magnitude << 13) + F16_REBIAS};
    if (magnitude >= 0x7C00)
        result.bits |= F32_INFINITY;
    else if (magnitude < 0x400)
        result.value = (float)magnitude * 0x1p-24F;
    result.bits |= (half & 0x8000U) << 16;
    return result.value;
}

static uint32_t f16_magnitude(f32_bits magnitude) {
    if (magnitude.bits > F32_INFINITY)
        return 0x7E00;
    if (magnitude.value >= 65520.0F)
        return 0x7C00;
    /* Beside 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal f16. */
    if (magnitude.value < 0x1p-14F)
        return (f32_bits){.value = magnitude.value + 0.5F}.bits - (f32_bits){.value = 0.5F}.bits;
    return (magnitude.bits - F16_REBIAS + 0xFFF + (magnitude.bits >> 13 & 1)) >> 13;
}

static void widen_f16(const void *values, float *out, size_t count) {
    const uint16_t *halves = values;
    for (size_t i = 0; i < count; i++)
        out[i] = from_f16(halves[i]);
}

static void narrow_f16(const float *values, void *out, size_t count) {
    uint16_t *halves = out;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (f32_bits){.value = values[i]}.bits;
        halves[i] = (uint16_t)((bits & F32_SIGN) >> 16 |
                               f16_magnitude((f32_bits){.bits = bits & ~F32_SIGN}));
    }
}

static const mu_dtype_info dtypes[MU_DTYPES] = {
    [MU_F32] = {"f32", "F32", 4, .widen = widen_f32, .narrow = narrow_f32},
    [MU_F16] = {"f16", "F16", 2, .widen = widen_f16, .narrow = narrow_f16},
    [MU_BF16] = {"bf16", "BF16", 2, .widen = widen_bf16, .narrow = narrow_bf16},
    [MU_F64] = {"f64", "F64", 8, .integer = false},
    [MU_LONG_DOUBLE] = {"long double", NULL, sizeof(long double), .integer = false},
    [MU_I8] = {"i8", "I8", 1, .integer = true},
    [MU_I16] = {"i16", "I16", 2, .integer = true},
    [MU_I32] = {"i32", "I32", 4, .integer = true},
    [MU_I64] = {"i64", "I64", 8, .integer = true},
    [MU_U8] = {"u8", "U8", 1, .integer = true},
    [MU_U16] = {"u16", "U16", 2, .integer = true},
    [MU_U32] = {"u32", "U32", 4, .integer = true},
    [MU_U64] = {"u64", "U64", 8, .integer = true},
    [MU_BOOL] = {"bool", "BOOL", 1, .integer = true},
};

_Static_assert(sizeof(long double) == 16, "a long double travels as 16 bytes");

const mu_dtype_info *mu_dtype_lookup(mu_dtype dtype) {
    return (size_t)dtype < MU_COUNT(dtypes) && dtypes[dtype].name ? &dtypes[dtype] : NULL;
}

void mu_dtype_convert(mu_dtype from, const void *values, mu_dtype to, void *out, size_t count) {
    if (from == to) {
        memcpy(out, values, count * mu_dtype_lookup(to)->bytes);
    } else if (from == MU_F64) {
        for (size_t i = 0; i < count; i++)
            ((float *)out)[i] = (float)((const double *)values)[i];
    } else if (to == MU_F64) {
        for (size_t i = 0; i < count; i++)
            ((double *)out)[i] = ((const float *)values)[i];
    } else if (to == MU_F32) {
        mu_dtype_lookup(from)->widen(values, out, count);
    } else {
        mu_dtype_lookup(to)->narrow(values, out, count);
    }
}

bool mu_dtype_is_for_experts(mu_dtype dtype) {
    const mu_dtype_info *info = mu_dtype_lookup(dtype);
    return info && info->widen;
}

mu_dtype mu_dtype_named(const char *name) {
    for (mu_dtype dtype = MU_F32; dtype < MU_COUNT(dtypes); dtype++) {
        const char *stored = dtypes[dtype].safetensors_name;
        if (mu_text_equal(name, dtypes[dtype].name) || (stored && mu_text_equal(name, stored)))
            return dtype;
    }
    return MU_DTYPE_NONE;
}
