/* Every fact about a type of value. */
#ifndef MU_TENSOR_DTYPE_H
#define MU_TENSOR_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

#include <muster/dtype.h>

enum {
    MU_DTYPES = MU_BOOL + 1
};

#define MU_F16_LARGEST 65504.0F

typedef struct mu_dtype_info {
    const char *name;             /* "bf16" */
    const char *safetensors_name; /* "BF16"; NULL for long double */
    size_t bytes;
    bool integer;
    /* Portable conversions to and from f32, NULL unless the type is for experts. Narrowing rounds
     * to the nearest even. */
    void (*widen)(const void *values, float *out, size_t count);
    void (*narrow)(const float *values, void *out, size_t count);
} mu_dtype_info;

/* NULL when `dtype`, which may come from a peer, is not a type. */
const mu_dtype_info *mu_dtype_lookup(mu_dtype dtype);

/* The types are the same, or one is f32 and the other is f16, bf16 or f64. */
void mu_dtype_convert(mu_dtype from, const void *values, mu_dtype to, void *out, size_t count);

/* Whether weights, and the rows and output of an Exec, may have this type: f32, f16 or bf16. */
bool mu_dtype_is_for_experts(mu_dtype dtype);

/* MU_DTYPE_NONE unless `name` is a type's name or its safetensors name. */
mu_dtype mu_dtype_named(const char *name);

#endif
