/* The folds of every type that fits a vector's lane. Each set of kernels defines VECTOR_BYTES and
 * includes this. Lanes are independent and each rounds once, so the width cannot change a bit. */
#include <math.h>
#include <string.h>

#include "kernels/kernels.h"
#include "kernels/unroll.h"

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(uint64_t) vector;

/* The one loop. `right_step` is 1 for an array, or 0 for one vector to use throughout. */
MU_TEMPLATE void fold(vector (*combine)(vector, vector), size_t value_bytes, const char *left,
                      const char *right, size_t right_step, char *out, size_t bytes) {
    size_t at = 0;
    for (; bytes - at >= VECTOR_BYTES; at += VECTOR_BYTES) {
        vector a;
        vector b;
        memcpy(&a, left + at, VECTOR_BYTES);
        memcpy(&b, right + at * right_step, VECTOR_BYTES);
        vector result = combine(a, b);
        memcpy(out + at, &result, VECTOR_BYTES);
    }
    /* What is left goes through the first lane. */
    for (; at < bytes; at += value_bytes) {
        uint64_t a = 0;
        uint64_t b = 0;
        memcpy(&a, left + at, value_bytes);
        memcpy(&b, right + at * right_step, value_bytes);
        uint64_t result = combine((vector){a}, (vector){b})[0];
        memcpy(out + at, &result, value_bytes);
    }
}

/* Lane by lane, `condition ? yes : no`. */
#define PICK(condition, yes, no) \
    (((vector)(condition) & (vector)(yes)) | (~(vector)(condition) & (vector)(no)))

/* Which NaN arithmetic gives depends on the CPU, and on an order of operands that the compiler may
 * change. So each is replaced. */
#define NAN_IF(condition, type, value) PICK(condition, (lanes){0} + (type)NAN, value)
#define SETTLE(type, value) NAN_IF((value) != (value), type, value)

/* `tie` merges the bits of equal values, which differ only if they are 0 and -0. */
#define EXTREME(type, beats, tie) \
    NAN_IF((a != a) | (b != b), type, PICK(a beats b, a, b) tie PICK(b beats a, b, a))

/* Defines `name`_lanes, which gives `result` for the vectors `a` and `b` of `type`. */
#define LANES(name, type, result)                                  \
    static inline vector name##_lanes(vector left, vector right) { \
        typedef VECTOR_OF(type) lanes;                             \
        lanes a = (lanes)left;                                     \
        lanes b = (lanes)right;                                    \
        return (vector)(result);                                   \
    }

#define FOLD(name, type, result)                                                     \
    LANES(name, type, result)                                                        \
    static void name(const void *left, const void *right, void *out, size_t bytes) { \
        fold(name##_lanes, sizeof(type), left, right, 1, out, bytes);                \
    }

#define DIVIDE(name, type)                                                          \
    LANES(name, type, SETTLE(type, a / b))                                          \
    static void name(const void *values, size_t divisor, void *out, size_t bytes) { \
        VECTOR_OF(type) divisors = (VECTOR_OF(type)){0} + (type)divisor;            \
        fold(name##_lanes, sizeof(type), values, (char *)&divisors, 0, out, bytes); \
    }

#define FLOAT_FOLDS(name, type)                     \
    FOLD(sum_##name, type, SETTLE(type, a + b))     \
    FOLD(product_##name, type, SETTLE(type, a * b)) \
    FOLD(min_##name, type, EXTREME(type, <, |))     \
    FOLD(max_##name, type, EXTREME(type, >, &))     \
    DIVIDE(divide_##name, type)

/* Signed sums and products are the unsigned ones, which wrap. */
#define INTEGER_FOLDS(bits)                              \
    FOLD(sum_##bits, uint##bits##_t, a + b)              \
    FOLD(product_##bits, uint##bits##_t, (a * b))        \
    FOLD(and_##bits, uint##bits##_t, (a & b))            \
    FOLD(or_##bits, uint##bits##_t, a | b)               \
    FOLD(xor_##bits, uint##bits##_t, a ^ b)              \
    FOLD(min_i##bits, int##bits##_t, PICK(a < b, a, b))  \
    FOLD(max_i##bits, int##bits##_t, PICK(a > b, a, b))  \
    FOLD(min_u##bits, uint##bits##_t, PICK(a < b, a, b)) \
    FOLD(max_u##bits, uint##bits##_t, PICK(a > b, a, b))

FLOAT_FOLDS(f32, float)
FLOAT_FOLDS(f64, double)
INTEGER_FOLDS(8)
INTEGER_FOLDS(16)
INTEGER_FOLDS(32)
INTEGER_FOLDS(64)

#define FLOAT_ROW(name)                            \
    (mu_folds){{[MU_OP_SUM] = sum_##name,          \
                [MU_OP_MIN] = min_##name,          \
                [MU_OP_MAX] = max_##name,          \
                [MU_OP_PRODUCT] = product_##name}, \
               divide_##name}

#define INTEGER_ROW(sign, bits)                            \
    (mu_folds){.by_op = {[MU_OP_SUM] = sum_##bits,         \
                         [MU_OP_MIN] = min_##sign##bits,   \
                         [MU_OP_MAX] = max_##sign##bits,   \
                         [MU_OP_PRODUCT] = product_##bits, \
                         [MU_OP_AND] = and_##bits,         \
                         [MU_OP_OR] = or_##bits,           \
                         [MU_OP_XOR] = xor_##bits}}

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
