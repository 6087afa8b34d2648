/* NumPy's .npy format, in its versions 1 to 3: a header, and then one array's values. */
#ifndef MU_TENSOR_NPY_H
#define MU_TENSOR_NPY_H

#include "base/status.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

enum {
    MU_NPY_PREFIX_BYTES = 12,  /* enough to tell a header's size */
    MU_NPY_MAX_HEADER = 10240, /* NumPy refuses more too */
};

typedef struct mu_npy {
    mu_dtype dtype;
    size_t rank;
    uint64_t shape[MU_MAX_RANK];
    uint64_t bytes;  /* of the values */
    bool big_endian; /* never set where it makes no difference, */
    bool by_columns; /* and nor is this, which is Fortran's order */
} mu_npy;

/* The bytes may come from a peer, and every failure is INVALID_ARGUMENT. A header's size counts the
 * prefix, and is at least MU_NPY_PREFIX_BYTES and at most MU_NPY_MAX_HEADER. */
MU_MUST_USE mu_status mu_npy_header_size(const char prefix[static MU_NPY_PREFIX_BYTES],
                                         size_t *out);
MU_MUST_USE mu_status mu_npy_parse(const char *header, size_t size, mu_npy *out);

/* Copies an array's values, making them little-endian and row-major. */
void mu_npy_straighten(const mu_npy *array, const void *values, void *out);

/* NumPy lacks bf16, and its long double differs between machines. */
bool mu_npy_has_dtype(mu_dtype dtype);

typedef struct mu_npy_header {
    size_t size;
    char bytes[512];
} mu_npy_header;

/* For little-endian, row-major values of a type that NumPy has. */
mu_npy_header mu_npy_write_header(mu_dtype dtype, const uint64_t *shape, size_t rank);

#endif
