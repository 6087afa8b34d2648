/* Folds on vectors that every 64-bit CPU has, and those of long double, which fits no lane. */
#include "kernels/reference/reference.h"

#define VECTOR_BYTES 16
#include "kernels/folds.inc"

static void store(long double value, long double *out) {
    *out = isnan(value) ? (long double)NAN : value;
    mu_clear_padding(out);
}

static inline void fold_long(long double (*combine)(long double, long double),
                             const long double *left, const long double *right, long double *out,
                             size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *out; i++)
        store(combine(left[i], right[i]), &out[i]);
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

static void sum_long(const void *left, const void *right, void *out, size_t bytes) {
    fold_long(sum, left, right, out, bytes);
}

static void product_long(const void *left, const void *right, void *out, size_t bytes) {
    fold_long(product, left, right, out, bytes);
}

static void min_long(const void *left, const void *right, void *out, size_t bytes) {
    fold_long(lesser, left, right, out, bytes);
}

static void max_long(const void *left, const void *right, void *out, size_t bytes) {
    fold_long(greater, left, right, out, bytes);
}

static void divide_long(const void *values, size_t divisor, void *out, size_t bytes) {
    const long double *from = values;
    long double *to = out;
    for (size_t i = 0; i < bytes / sizeof *to; i++)
        store(from[i] / (long double)divisor, &to[i]);
}

void mu_reference_install_folds(mu_kernels *kernels) {
    install_vector_folds(kernels);
    kernels->folds[MU_LONG_DOUBLE] = FLOAT_ROW(long);
}
