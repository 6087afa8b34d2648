/* Memory on huge pages, in blocks of any size. Blocks lie side by side, so that they share huge
 * pages and mappings, yet each goes back to the system on its own. */
#ifndef MU_KERNELS_ARENA_H
#define MU_KERNELS_ARENA_H

#include "base/memory.h"

typedef struct mu_arena mu_arena;

/* Starts on a cache line. It may outlive its arena. Zeroed is empty. */
typedef struct mu_block {
    unsigned char *data;
    size_t size;
} mu_block;

MU_MUST_USE mu_status mu_arena_create(mu_arena **out);
void mu_arena_destroy(mu_arena *arena);
MU_DEFINE_DROP(mu_arena, mu_arena_destroy);

/* The memory that a block of `size` bytes takes. */
uint64_t mu_block_footprint(uint64_t size);

/* Safe from any thread. The bytes are zero. */
MU_MUST_USE mu_status mu_arena_take(mu_arena *arena, uint64_t size, mu_block *out);

/* Safe from any thread. Leaves the block empty. Suits MU_SCOPED. */
void mu_block_release(mu_block *block);

#endif
