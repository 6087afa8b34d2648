/* Bytes from one process to another, through memory that both have mapped.
 *
 * Neither end blocks. One that is about to sleep says so with a doze, and the other then learns
 * from its next commit that it must wake it. Whatever the other writes in the ring, an end stays
 * inside it. */
#ifndef MU_BASE_RING_H
#define MU_BASE_RING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "base/memory.h"

#define MU_RING_BYTES MU_MIB

typedef struct mu_ring_mark {
    alignas(128) atomic_uint_least64_t at; /* the bytes that this end has committed */
    alignas(128) atomic_uchar dozing;      /* not a bool, as the other end may write any byte */
} mu_ring_mark;

/* Zeroed is empty. */
typedef struct mu_ring {
    mu_ring_mark writer, reader;
    atomic_uchar finished; /* the writer will commit no more */
    alignas(128) uint8_t bytes[MU_RING_BYTES];
} mu_ring;

/* One process's end of a ring. */
typedef struct mu_ring_end {
    mu_ring *ring;
    bool writes;
    bool dozing;
    uint64_t at;
} mu_ring_end;

/* How many bytes it could write, or read. */
size_t mu_ring_available(const mu_ring_end *end);

/* No more than are available. The other end sees nothing of them before a commit. */
void mu_ring_write(mu_ring_end *end, const void *bytes, size_t size);
void mu_ring_read(mu_ring_end *end, void *out, size_t size);

/* Whether the other end must be woken. */
MU_MUST_USE bool mu_ring_commit(mu_ring_end *end);

/* After a doze, look once more at what is available before sleeping. */
void mu_ring_doze(mu_ring_end *end);
void mu_ring_rouse(mu_ring_end *end);

#endif
