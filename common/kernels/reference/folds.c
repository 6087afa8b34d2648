/* Folds on vectors that every 64-bit CPU has, and those of long double, which fits no lane. */
#include "kernels/reference/reference.h"

#define VECTOR_BYTES 16
#include "kernels/folds.inc"

static void store_long(long double value, long double *out) {
    *out = isnan(value) ? (long double)NAN : value;
    mu_clear_padding(out);
}

static inline void fold_long(long double (*combine)(long double, long double),
                             const void *const *arrays, size_t count, long double *out,
                             size_t bytes) {
    for (size_t at = 0; at < bytes / sizeof *out; at++) {
        long double result = ((const long double *)arrays[0])[at];
        for (size_t i = 1; i < count; i++)
            result = combine(result, ((const long double *)arrays[i])[at]);
        store_long(result, &out[at]);
    }
}

static long double sum(long double a, long double b) {
    return a + b;
}

static long double product(long double a, long double b) {
    return a * b;
}

static long double lesser(long double a, long double b) {
    return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
}

static long double greater(long double a, long double b) {
    return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
}

static void sum_long(const void *const *arrays, size_t count, void *out, size_t bytes) {
    fold_long(sum, arrays, count, out, bytes);
}

static void product_long(const void *const *arrays, size_t count, void *out, size_t bytes) {
    fold_long(product, arrays, count, out, bytes);
}

static void min_long(const void *const *arrays, size_t count, void *out, size_t bytes) {
    fold_long(lesser, arrays, count, out, bytes);
}

static void max_long(const void *const *arrays, size_t count, void *out, size_t bytes) {
    fold_long(greater, arrays, count, out, bytes);
}

static void divide_long(void *values, size_t divisor, size_t bytes) {
    long double *sums = values;
    for (size_t i = 0; i < bytes / sizeof *sums; i++)
        store_long(sums[i] / (long double)divisor, &sums[i]);
}

void mu_reference_install_folds(mu_kernels *kernels) {
    install_vector_folds(kernels);
    kernels->folds[MU_LONG_DOUBLE] = FLOAT_ROW(long);
}
