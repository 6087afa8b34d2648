#include "base/ring.h"

#include <string.h>

static mu_ring_mark *own_mark(const mu_ring_end *end) {
    return end->writes ? &end->ring->writer : &end->ring->reader;
}

static mu_ring_mark *other_mark(const mu_ring_end *end) {
    return end->writes ? &end->ring->reader : &end->ring->writer;
}

size_t mu_ring_available(const mu_ring_end *end) {
    uint64_t available = other_mark(end)->at + (end->writes ? MU_RING_BYTES : 0) - end->at;
    /* Only a faulty end has its mark further off, and going round would never reach it. */
    return available <= MU_RING_BYTES ? (size_t)available : 0;
}

void mu_ring_write(mu_ring_end *end, const void *bytes, size_t size) {
    size_t start = end->at % MU_RING_BYTES;
    size_t first = MU_MIN(size, MU_RING_BYTES - start);
    memcpy(end->ring->bytes + start, bytes, first);
    memcpy(end->ring->bytes, (const uint8_t *)bytes + first, size - first);
    end->at += size;
}

void mu_ring_read(mu_ring_end *end, void *out, size_t size) {
    size_t start = end->at % MU_RING_BYTES;
    size_t first = MU_MIN(size, MU_RING_BYTES - start);
    memcpy(out, end->ring->bytes + start, first);
    memcpy((uint8_t *)out + first, end->ring->bytes, size - first);
    end->at += size;
}

/* A commit stores and then loads, and so does a doze with the look that follows it. All four are
 * sequentially consistent, so at least one end sees what the other did. */
bool mu_ring_commit(mu_ring_end *end) {
    own_mark(end)->at = end->at;
    return other_mark(end)->dozing && atomic_exchange(&other_mark(end)->dozing, false);
}

void mu_ring_doze(mu_ring_end *end) {
    own_mark(end)->dozing = end->dozing = true;
}

void mu_ring_rouse(mu_ring_end *end) {
    if (end->dozing)
        own_mark(end)->dozing = end->dozing = false;
}
