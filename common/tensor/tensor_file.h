/* An open safetensors file whose tensors can be found by name. */
#ifndef MU_TENSOR_TENSOR_FILE_H
#define MU_TENSOR_TENSOR_FILE_H

#include "base/strings.h"
#include "tensor/layout.h"

/* Start from MU_NO_TENSOR_FILE. */
typedef struct mu_tensor_file {
    int fd;
    uint64_t size;
    mu_stored_tensor *tensors; /* in the natural order of their names: "2" comes before "10" */
    size_t count, capacity;
    mu_strings strings; /* that the tensors point to */
} mu_tensor_file;

#define MU_NO_TENSOR_FILE ((mu_tensor_file){.fd = -1})

/* Reads the header, once `fd` and `size` are set. Messages lack the path. */
MU_MUST_USE mu_status mu_tensor_file_scan(mu_tensor_file *file);

/* Closes it. Suits MU_SCOPED. */
void mu_tensor_file_clear(mu_tensor_file *file);

/* NULL if there is none. */
const mu_stored_tensor *mu_tensor_file_find(const mu_tensor_file *file, const char *name);

/* Whether `tensor`, which may be NULL, has the slot's shape, and the type in which it is held. */
bool mu_stored_tensor_fits(const mu_stored_tensor *tensor, const mu_slot *slot);

#endif
