/* The sizes of a tensor's axes. */
#ifndef MU_TENSOR_SHAPE_H
#define MU_TENSOR_SHAPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MU_MAX_RANK = 16
};

/* The size of a tensor whose values take `unit` each. False if that overflows. */
bool mu_shape_measure(const uint64_t *shape, size_t rank, uint64_t unit, uint64_t *out);

typedef struct mu_shape_text {
    char text[96];
} mu_shape_text;

/* "[3, 4]" */
mu_shape_text mu_format_shape(const uint64_t *shape, size_t rank);

#endif
