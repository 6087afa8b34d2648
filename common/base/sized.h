/* The public structs that start with their size, and so may grow. */
#ifndef MU_BASE_SIZED_H
#define MU_BASE_SIZED_H

#include "base/memory.h"

/* Reads a caller's struct, which may be NULL or of an earlier release, into a zeroed one. */
MU_MUST_USE mu_status mu_read_sized(const void *given, void *out, size_t size);

/* Fills in as much of a caller's struct as its `size` says that it has. */
MU_MUST_USE mu_status mu_write_sized(void *out, const void *value, size_t size);

#endif
