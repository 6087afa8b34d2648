/* The tensors of one push, which wait for their step in memory or, past a budget, on the disk. */
#ifndef MU_COORDINATOR_TRAINING_PUSH_H
#define MU_COORDINATOR_TRAINING_PUSH_H

#include "tensor/layout.h"

/* What the pushes of a run share, from any thread. */
typedef struct mu_push_room {
    const char *folder; /* for files that have no name, and so never outlive the process */
    uint64_t limit;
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
 * infinity, or a parameter's value so large that its square would overflow. */
MU_MUST_USE mu_status mu_push_add(mu_push *push, mu_blob *part);
bool mu_push_is_whole(const mu_push *push);

/* The same checks, of one part of a model's weights. */
MU_MUST_USE mu_status mu_weights_check_part(const mu_layout *layout, size_t part,
                                            const mu_blob *data);

#endif
