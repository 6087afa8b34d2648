/* The tensors of one push, which wait for their step in memory or, past a budget, on the disk. */
#ifndef MU_COORDINATOR_TRAINING_PUSH_H
#define MU_COORDINATOR_TRAINING_PUSH_H

#include "tensor/gradient.h"
#include "tensor/layout.h"

/* What the pushes of a run share, from any thread. */
typedef struct mu_push_room {
    const char *folder; /* for files that have no name, and so never outlive the process */
    uint64_t limit;
    uint64_t last_resort; /* the limit while the disk takes nothing */
    _Atomic uint64_t used;
} mu_push_room;

/* For one thread at a time, but a whole one may be read from many. */
typedef struct mu_push mu_push;

/* Borrows the layout and the room. `compression` may come from a peer. Touches no disk. */
MU_MUST_USE mu_status mu_push_create(const mu_layout *layout, mu_compression compression,
                                     mu_push_room *room, mu_push **out);
void mu_push_destroy(mu_push *push);
MU_DEFINE_DROP(mu_push, mu_push_destroy);

/* Checks the next part, and shares it or writes it to the disk. NULL is empty. INVALID_ARGUMENT
 * names the tensor and the flaw: a wrong length, a sparse index out of range or out of order, NaN,
 * infinity, or a parameter's value so large that its square would overflow.
 * RESOURCE_EXHAUSTED is a full disk and full memory. After a failure the push is as it was. */
MU_MUST_USE mu_status mu_push_add(mu_push *push, mu_blob *part);
bool mu_push_is_whole(const mu_push *push);

/* Checks one part of a model's weights for its length, NaN and infinity. */
MU_MUST_USE mu_status mu_weights_check_part(const mu_layout *layout, size_t part,
                                            const mu_blob *data);

/* The rest is for the step, and needs a push that is whole. */

/* The most that a part takes: top-k with every value kept. */
#define MU_MAX_PUSH_PART_BYTES (2 * (size_t)MU_PART_BYTES)

/* A part of the parameters, or NULL if it is on the disk. */
const mu_gradient *mu_push_held_gradient(const mu_push *push, size_t part);

/* Both point `*out` into the push, or else read into `scratch`, which has room for what is read. */
MU_MUST_USE mu_status mu_push_read_gradient(const mu_push *push, size_t part, void *scratch,
                                            mu_gradient *out);
MU_MUST_USE mu_status mu_push_read(const mu_push *push, size_t part, size_t offset, size_t size,
                                   void *scratch, const void **out);

#endif
