/* Bytes with shared ownership, so that a payload can outlive the call that sent it. */
#ifndef MU_BASE_BLOB_H
#define MU_BASE_BLOB_H

#include <stdalign.h>
#include <stdatomic.h>

#include "base/memory.h"

typedef struct mu_blob {
    atomic_size_t owners;
    size_t size;
    alignas(max_align_t) unsigned char data[];
} mu_blob;

/* The bytes are not initialised. The caller is the one owner. */
MU_MUST_USE mu_status mu_blob_create(size_t size, mu_blob **out);
MU_MUST_USE mu_status mu_blob_copy(const void *data, size_t size, mu_blob **out);

/* Both are safe from any thread, and accept NULL. */
mu_blob *mu_blob_share(mu_blob *blob);
void mu_blob_release(mu_blob *blob);

MU_DEFINE_DROP(mu_blob, mu_blob_release);

/* NULL counts as an empty blob. */
static inline size_t mu_blob_size(const mu_blob *blob) {
    return blob ? blob->size : 0;
}

static inline void *mu_blob_data(mu_blob *blob) {
    return blob ? blob->data : NULL;
}

#endif
