/* A set's vectors, in the compiler's own terms. Its vector.h defines VECTOR_BYTES, and
 * VECTOR_OPERAND for inline assembly; includes this; and adds what takes an intrinsic. */
#include <string.h>

#include "kernels/sizes.h"
#include "kernels/unroll.h"

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

enum {
    LANES = VECTOR_BYTES / sizeof(float),
    PANEL_VECTORS = MU_PANEL / LANES,
};

MU_TEMPLATE floats splat(float value) {
    return value - (floats){0};
}

MU_TEMPLATE words load_words(const void *from) {
    words values;
    memcpy(&values, from, sizeof values);
    return values;
}

MU_TEMPLATE floats load_floats(const void *from) {
    return (floats)load_words(from);
}

MU_TEMPLATE void store_floats(floats values, float *to) {
    memcpy(to, &values, sizeof values);
}

/* Adds the first `vectors` of each row to `out`, which is [rows, MU_PANEL]. */
MU_TEMPLATE void add_sums(floats sums[][PANEL_VECTORS], size_t rows, size_t vectors, float *out) {
    MU_UNROLL
    for (size_t row = 0; row < rows; row++) {
        MU_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            float *at = out + row * MU_PANEL + v * LANES;
            store_floats(load_floats(at) + sums[row][v], at);
        }
    }
}
