#include "tensor/shape.h"

#include <inttypes.h>

#include "base/text.h"

bool mu_shape_measure(const uint64_t *shape, size_t rank, uint64_t unit, uint64_t *out) {
    *out = unit;
    for (size_t i = 0; i < rank; i++)
        if (__builtin_mul_overflow(*out, shape[i], out))
            return false;
    return true;
}

mu_shape_text mu_format_shape(const uint64_t *shape, size_t rank) {
    mu_shape_text out = {"["};
    for (size_t i = 0; i < rank; i++)
        mu_text_append(out.text, sizeof out.text, "%s%" PRIu64, i ? ", " : "", shape[i]);
    mu_text_append(out.text, sizeof out.text, "]");
    return out;
}
