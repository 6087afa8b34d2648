/* A model that is trained, and how its pushes are compressed. */
#ifndef MUSTER_TENSOR_H
#define MUSTER_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <muster/dtype.h>

typedef struct mu_tensor {
    const char *name;
    mu_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    void *data;  /* row-major */
    bool buffer; /* it is averaged and never optimised, as all but floats are anyway */
} mu_tensor;

/* The numbers are those of muster.v1.Compression. */
typedef enum mu_compression {
    MU_COMPRESS_NONE = 0,
    MU_COMPRESS_FP16 = 1,
    MU_COMPRESS_BF16 = 2,
    MU_COMPRESS_INT8 = 3,
    MU_COMPRESS_TOPK = 4,
} mu_compression;

#endif
