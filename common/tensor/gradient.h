/* The codecs of one part of a push. runs.proto has their formats. All are safe from any thread. */
#ifndef MU_TENSOR_GRADIENT_H
#define MU_TENSOR_GRADIENT_H

#include <muster/tensor.h>

#include "base/status.h"

/* "fp16"; NULL when `compression`, which may come from a peer, is not one. Every other function
 * needs one that is. */
const char *mu_compression_name(mu_compression compression);

/* The size of `count` values once encoded. For top-k that is with all of them kept. */
size_t mu_gradient_bytes(mu_compression compression, size_t count);

/* What top-k keeps: each value of a greater magnitude, and the first `ties` of just that one. */
typedef struct mu_cut {
    float magnitude;
    uint64_t ties;
} mu_cut;

/* Encodes finite values into `out`, which has room for mu_gradient_bytes and is aligned for floats.
 * Returns the size. Only top-k uses `cut`: it counts the ties down, so one serves all parts. */
size_t mu_gradient_encode(mu_compression compression, const float *values, size_t count,
                          mu_cut *cut, void *out);

/* An encoded part, taken apart. Borrows its bytes. */
typedef struct mu_gradient {
    mu_compression compression;
    size_t count;            /* of the part's values */
    size_t kept;             /* of `values`: fewer only with top-k */
    mu_dtype dtype;          /* of `values` */
    const void *values;      /* in order */
    const float *scales;     /* with int8 alone */
    const uint32_t *indices; /* with top-k alone */
} mu_gradient;

/* `bytes` is aligned for floats. INVALID_ARGUMENT if `size` does not suit `count` values. */
MU_MUST_USE mu_status mu_gradient_open(mu_compression compression, const void *bytes, size_t size,
                                       size_t count, mu_gradient *out);

/* A peer's part must pass this before it is decoded. INVALID_ARGUMENT for a sparse index out of
 * range or order, or a value that is NaN or not below 2^60, which keeps squares finite. `*place` is
 * then where in the part: below its count, and the last if an index is past it. */
MU_MUST_USE mu_status mu_gradient_check(const mu_gradient *gradient, size_t *place);

/* Writes the part's values from `first` to before `first` + `count`. */
void mu_gradient_decode(const mu_gradient *gradient, size_t first, size_t count, float *out);

/* With top-k: how many of the kept values lie before `place`. */
size_t mu_gradient_kept_before(const mu_gradient *gradient, size_t place);

#endif
