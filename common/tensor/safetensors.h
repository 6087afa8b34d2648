/* The header of a safetensors file: a length, JSON of that length, then the data it describes. */
#ifndef MU_TENSOR_SAFETENSORS_H
#define MU_TENSOR_SAFETENSORS_H

#include "base/memory.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

/* The one key of the header that names no tensor. */
#define MU_SAFETENSORS_METADATA "__metadata__"

enum {
    MU_MAX_HEADER_BYTES = 32 << 20 /* about 250,000 tensors in one file */
};

/* Its strings last only while it is being visited. */
typedef struct mu_stored_tensor {
    const char *name;
    const char *dtype; /* as stored: "BF16", "I64" */
    size_t rank;
    uint64_t shape[MU_MAX_RANK];
    uint64_t offset; /* from the start of the file */
    uint64_t bytes;
} mu_stored_tensor;

/* MU_DTYPE_NONE unless `name` is spelt as the format spells it, for only then has a scan checked a
 * tensor's length. */
mu_dtype mu_safetensors_dtype(const char *name);

typedef mu_status mu_tensor_visitor(void *context, const mu_stored_tensor *tensor);

/* Visits each tensor of an open file of `size` bytes, until a visit fails. A visited tensor lies
 * inside the file and, if its type is one that the format defines, is as long as its shape says.
 * Success also means that the tensors fill the file without overlap. Messages lack the path. */
MU_MUST_USE mu_status mu_safetensors_scan(int fd, uint64_t size, mu_tensor_visitor *visit,
                                          void *context);

/* The text under `key` in the file's metadata, or NULL. The caller frees `*out`. */
MU_MUST_USE mu_status mu_safetensors_read_metadata(int fd, uint64_t size, const char *key,
                                                   char **out);

#endif
