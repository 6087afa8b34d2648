/* One file of weights. It holds no descriptor: each use opens the file afresh, and finds out if it
 * is still the one whose header was read. */
#ifndef MU_TENSOR_SHARD_H
#define MU_TENSOR_SHARD_H

#include <stdint.h>
#include <time.h>

#include "base/memory.h"
#include "base/strings.h"

/* Zeroed is empty. Once found it is safe to use from any thread. */
typedef struct mu_shard {
    char *name; /* for messages: a blob's own name says nothing */
    char *path; /* resolved */
    uint64_t inode;
    uint64_t size;
    struct timespec modified;
} mu_shard;

/* Opens the file `name` for the first time. The caller clears `out` and closes `*fd`, even after a
 * failure. */
MU_MUST_USE mu_status mu_shard_find(const mu_strings *roots, const char *folder, const char *name,
                                    mu_shard *out, int *fd);
void mu_shard_clear(mu_shard *shard);

/* Ranges of one size, at even steps. */
typedef struct mu_pieces {
    uint64_t offset, step;
    size_t size, count;
} mu_pieces;

/* All are DATA_LOSS if the file has changed since it was found. The caller closes `*fd`. */
MU_MUST_USE mu_status mu_shard_open(const mu_shard *shard, int *fd);
MU_MUST_USE mu_status mu_shard_read(const mu_shard *shard, uint64_t offset, size_t size, void *out);
MU_MUST_USE mu_status mu_shard_gather(const mu_shard *shard, mu_pieces pieces, void *out);

#endif
