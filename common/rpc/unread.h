/* A field of a received message that is still in gRPC's slices, so that its one copy can go
 * straight to where it is needed. NULL is empty. */
#ifndef MU_RPC_UNREAD_H
#define MU_RPC_UNREAD_H

#include "base/memory.h"

typedef struct mu_unread mu_unread;

/* The bytes that are left. */
size_t mu_unread_size(const mu_unread *field);

/* Copies the next `size` bytes, unless there are fewer, and frees the slices that held them.
 * If `out` is NULL they are only dropped. */
MU_MUST_USE bool mu_unread_take(mu_unread *field, void *out, size_t size);

void mu_unread_release(mu_unread *field);

#endif
