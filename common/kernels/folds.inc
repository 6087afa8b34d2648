/* The folds of every type that fits a vector's lane. Each set of kernels defines VECTOR_BYTES and
 * includes this. Lanes are independent and each rounds once, so the width cannot change a bit. */
#include <math.h>
#include <string.h>

#include "kernels/kernels.h"
#include "kernels/unroll.h"

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(uint64_t) vector;

/* Loads `bytes`, which is the size of a vector or of one value, at `at`. */
MU_TEMPLATE vector load(const void *array, size_t at, size_t bytes) {
    vector whole;
    uint64_t first = 0;
    memcpy(bytes == VECTOR_BYTES ? (void *)&whole : &first, (const char *)array + at, bytes);
    return bytes == VECTOR_BYTES ? whole : (vector){first};
}

MU_TEMPLATE void store(vector whole, void *array, size_t at, size_t bytes) {
    uint64_t first = whole[0];
    memcpy((char *)array + at, bytes == VECTOR_BYTES ? (void *)&whole : &first, bytes);
}

/* Folds `step` bytes at a time from `at`, for as long as they fit. Returns where it stopped. */
MU_TEMPLATE size_t fold(vector (*combine)(vector, vector), vector (*finish)(vector),
                        const void *const *arrays, size_t count, void *out, size_t at, size_t bytes,
                        size_t step) {
    for (; bytes - at >= step; at += step) {
        vector result = load(arrays[0], at, step);
        for (size_t i = 1; i < count; i++)
            result = combine(result, load(arrays[i], at, step));
        store(finish(result), out, at, step);
    }
    return at;
}

/* Lane by lane, `condition ? yes : no`. */
#define PICK(condition, yes, no) \
    (((vector)(condition) & (vector)(yes)) | (~(vector)(condition) & (vector)(no)))

/* A NaN in `a` or `b` gives all ones, which is a NaN too. `tie` merges the bits of equal values,
 * which differ only if they are 0 and -0. */
#define EXTREME(beats, tie) \
    ((PICK(a beats b, a, b) tie PICK(b beats a, b, a)) | (vector)((a != a) | (b != b)))

static inline vector keep(vector values) {
    return values;
}

/* Which NaN arithmetic gives depends on the CPU, and on an order of operands that the compiler may
 * change. So these replace each with the same one. */
static inline vector settle_f32(vector values) {
    VECTOR_OF(float) lanes = (VECTOR_OF(float))values;
    return PICK(lanes == lanes, lanes, (VECTOR_OF(float)){0} + NAN);
}

static inline vector settle_f64(vector values) {
    VECTOR_OF(double) lanes = (VECTOR_OF(double))values;
    return PICK(lanes == lanes, lanes, (VECTOR_OF(double)){0} + (double)NAN);
}

/* Defines the mu_fold whose step is `result`, of the vectors `a` and `b` of `type`. What is left of
 * a vector goes through the first lane. */
#define FOLD(name, type, finish, result)                                                   \
    static inline vector name##_step(vector left, vector right) {                          \
        VECTOR_OF(type) a = (VECTOR_OF(type))left;                                         \
        VECTOR_OF(type) b = (VECTOR_OF(type))right;                                        \
        return (vector)(result);                                                           \
    }                                                                                      \
    static void name(const void *const *arrays, size_t count, void *out, size_t bytes) {   \
        size_t at = fold(name##_step, finish, arrays, count, out, 0, bytes, VECTOR_BYTES); \
        fold(name##_step, finish, arrays, count, out, at, bytes, sizeof(type));            \
    }

/* A settled NaN comes through a division unchanged. */
#define DIVIDE(name, type)                                                          \
    static void name(void *values, size_t divisor, size_t bytes) {                  \
        size_t at = 0;                                                              \
        for (; bytes - at >= VECTOR_BYTES; at += VECTOR_BYTES) {                    \
            VECTOR_OF(type) sums = (VECTOR_OF(type))load(values, at, VECTOR_BYTES); \
            store((vector)(sums / (type)divisor), values, at, VECTOR_BYTES);        \
        }                                                                           \
        for (; at < bytes; at += sizeof(type))                                      \
            ((type *)values)[at / sizeof(type)] /= (type)divisor;                   \
    }

#define FLOAT_FOLDS(name, type)                          \
    FOLD(sum_##name, type, settle_##name, a + b)         \
    FOLD(product_##name, type, settle_##name, (a * b))   \
    FOLD(min_##name, type, settle_##name, EXTREME(<, |)) \
    FOLD(max_##name, type, settle_##name, EXTREME(>, &)) \
    DIVIDE(divide_##name, type)

/* Signed sums and products are the unsigned ones, which wrap. */
#define INTEGER_FOLDS(bits)                                    \
    FOLD(sum_##bits, uint##bits##_t, keep, a + b)              \
    FOLD(product_##bits, uint##bits##_t, keep, (a * b))        \
    FOLD(and_##bits, uint##bits##_t, keep, (a & b))            \
    FOLD(or_##bits, uint##bits##_t, keep, a | b)               \
    FOLD(xor_##bits, uint##bits##_t, keep, a ^ b)              \
    FOLD(min_i##bits, int##bits##_t, keep, PICK(a < b, a, b))  \
    FOLD(max_i##bits, int##bits##_t, keep, PICK(a > b, a, b))  \
    FOLD(min_u##bits, uint##bits##_t, keep, PICK(a < b, a, b)) \
    FOLD(max_u##bits, uint##bits##_t, keep, PICK(a > b, a, b))

FLOAT_FOLDS(f32, float)
FLOAT_FOLDS(f64, double)
INTEGER_FOLDS(8)
INTEGER_FOLDS(16)
INTEGER_FOLDS(32)
INTEGER_FOLDS(64)

#define FLOAT_ROW(name)                     \
    (mu_folds) {                            \
        {[MU_OP_SUM] = sum_##name,          \
         [MU_OP_MIN] = min_##name,          \
         [MU_OP_MAX] = max_##name,          \
         [MU_OP_PRODUCT] = product_##name}, \
            divide_##name                   \
    }

#define INTEGER_ROW(sign, bits)               \
    (mu_folds) {                              \
        .by_op = {                            \
            [MU_OP_SUM] = sum_##bits,         \
            [MU_OP_MIN] = min_##sign##bits,   \
            [MU_OP_MAX] = max_##sign##bits,   \
            [MU_OP_PRODUCT] = product_##bits, \
            [MU_OP_AND] = and_##bits,         \
            [MU_OP_OR] = or_##bits,           \
            [MU_OP_XOR] = xor_##bits          \
        }                                     \
    }

static void install_vector_folds(mu_kernels *kernels) {
    kernels->folds[MU_F32] = FLOAT_ROW(f32);
    kernels->folds[MU_F64] = FLOAT_ROW(f64);
    kernels->folds[MU_I8] = INTEGER_ROW(i, 8);
    kernels->folds[MU_I16] = INTEGER_ROW(i, 16);
    kernels->folds[MU_I32] = INTEGER_ROW(i, 32);
    kernels->folds[MU_I64] = INTEGER_ROW(i, 64);
    kernels->folds[MU_U8] = INTEGER_ROW(u, 8);
    kernels->folds[MU_U16] = INTEGER_ROW(u, 16);
    kernels->folds[MU_U32] = INTEGER_ROW(u, 32);
    kernels->folds[MU_U64] = INTEGER_ROW(u, 64);
}
