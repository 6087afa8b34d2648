/* A model's parts, a tensor at a time, as files take them. */
#ifndef MU_COORDINATOR_TRAINING_STRETCH_H
#define MU_COORDINATOR_TRAINING_STRETCH_H

#include "tensor/parts.h"

/* The bytes of one tensor that lie in one part. They are whole values, as the part holds them. */
typedef struct mu_stretch {
    uint64_t done; /* of the tensor's bytes, before these */
    size_t part;
    size_t offset; /* in the part */
    size_t size;
} mu_stretch;

/* Moves a stretch, which starts zeroed, to the slot's next. False when there is no more. */
bool mu_slot_next_stretch(const mu_layout *layout, const mu_slot *slot, mu_stretch *stretch);

static inline void *mu_stretch_bytes(const mu_stretch *stretch, const mu_parts *parts) {
    return parts->blobs[stretch->part]->data + stretch->offset;
}

/* The layout's first `count` parts, whole once each stretch is filled in. RESOURCE_EXHAUSTED if the
 * model is larger than the machine's memory. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_parts_prepare(const mu_layout *layout, size_t count, mu_parts *out);

#endif
