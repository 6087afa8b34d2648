#include "base/blob.h"

#include <string.h>

mu_status mu_blob_create(size_t size, mu_blob **out) {
    mu_blob *blob = size <= SIZE_MAX - sizeof *blob ? malloc(sizeof *blob + size) : NULL;
    MU_TRY(mu_allocated(blob));
    atomic_init(&blob->owners, 1);
    blob->size = size;
    *out = blob;
    return MU_OK;
}

mu_status mu_blob_copy(const void *data, size_t size, mu_blob **out) {
    MU_TRY(mu_blob_create(size, out));
    if (size > 0)
        memcpy((*out)->data, data, size);
    return MU_OK;
}

mu_blob *mu_blob_share(mu_blob *blob) {
    if (blob)
        atomic_fetch_add_explicit(&blob->owners, 1, memory_order_relaxed);
    return blob;
}

void mu_blob_release(mu_blob *blob) {
    if (blob && atomic_fetch_sub_explicit(&blob->owners, 1, memory_order_acq_rel) == 1)
        free(blob);
}
