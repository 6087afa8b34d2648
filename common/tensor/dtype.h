/* Every fact about a type of value. */
#ifndef MU_TENSOR_DTYPE_H
#define MU_TENSOR_DTYPE_H

#include <stddef.h>

#include <muster/dtype.h>

typedef struct mu_dtype_info {
    const char *name;             /* "bf16" */
    const char *safetensors_name; /* "BF16" */
    size_t bytes;
    /* Portable conversions to and from f32. Narrowing rounds to the nearest even. */
    void (*widen)(const void *values, float *out, size_t count);
    void (*narrow)(const float *values, void *out, size_t count);
} mu_dtype_info;

/* NULL when `dtype`, which may come from a peer, is not a type. */
const mu_dtype_info *mu_dtype_lookup(mu_dtype dtype);

/* MU_DTYPE_NONE unless `name` is a type's name or its safetensors name. */
mu_dtype mu_dtype_named(const char *name);

#endif
