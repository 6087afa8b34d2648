#include "tensor/finite.h"

#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "tensor/dtype.h"

enum {
    BLOCK_BYTES = 512
};

typedef uint64_t words __attribute__((vector_size(16)));

static const struct {
    unsigned fraction_bits, bias;
} formats[MU_DTYPES] = {
    [MU_F16] = {10, 15}, [MU_BF16] = {7, 127}, [MU_F32] = {23, 127}, [MU_F64] = {52, 1023}};

/* Magnitudes order as their bits do. So adding `excess` to one carries into its sign bit just when
 * it reaches the limit, and never further: one addition tests all the floats in a word. */
typedef struct sieve {
    uint64_t signs, excess;
} sieve;

static sieve sieve_for(mu_dtype dtype, size_t width, unsigned exponent) {
    uint64_t bias = formats[dtype].bias;
    uint64_t limit = (bias + MU_MIN(exponent, bias + 1)) << formats[dtype].fraction_bits;
    uint64_t sign = UINT64_C(1) << (width * CHAR_BIT - 1);
    uint64_t lanes = UINT64_MAX / (sign | (sign - 1));
    return (sieve){sign * lanes, (sign - limit) * lanes};
}

static bool block_passes(sieve test, const char *block) {
    words carries = {0};
#pragma GCC unroll 4
    for (size_t at = 0; at < BLOCK_BYTES; at += sizeof(words)) {
        words bits;
        memcpy(&bits, block + at, sizeof bits);
        carries |= (bits & ~test.signs) + test.excess;
    }
    return !((carries[0] | carries[1]) & test.signs);
}

static bool value_passes(sieve test, const char *value, size_t width) {
    uint64_t bits = 0;
    memcpy(&bits, value, width);
    return !(((bits & ~test.signs) + test.excess) & test.signs);
}

size_t mu_find_beyond(mu_dtype dtype, const void *values, size_t count, unsigned exponent) {
    size_t width = mu_dtype_lookup(dtype)->bytes;
    sieve test = sieve_for(dtype, width, exponent);
    const char *bytes = values;
    size_t size = count * width;
    size_t at = 0;
    while (size - at >= BLOCK_BYTES && block_passes(test, bytes + at))
        at += BLOCK_BYTES;
    while (at < size && value_passes(test, bytes + at, width))
        at += width;
    return at / width;
}

size_t mu_find_nonfinite(mu_dtype dtype, const void *values, size_t count) {
    return mu_find_beyond(dtype, values, count, UINT_MAX);
}
