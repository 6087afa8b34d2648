/* A checkpoint's two safetensors files, to and from the parts with no copy between. */
#ifndef MU_COORDINATOR_TRAINING_CHECKPOINT_TENSORS_H
#define MU_COORDINATOR_TRAINING_CHECKPOINT_TENSORS_H

#include "base/strings.h"
#include "coordinator/training/state.h"
#include "tensor/checksum.h"
#include "tensor/parts.h"

typedef struct mu_planned_tensor {
    const mu_slot *slot;
    mu_parts *parts; /* in which its values lie */
} mu_planned_tensor;

/* The tensors of one file, in the order of their data. Zeroed is empty. */
typedef struct mu_file_plan {
    const mu_layout *layout;
    const mu_parts *weights;    /* NULL in the optimiser's file */
    mu_planned_tensor *tensors; /* one for each name */
    size_t capacity;
    mu_strings names;
} mu_file_plan;

/* Both borrow the layout and the state. A moment whose name is NULL is left out. */
MU_MUST_USE mu_status mu_file_plan_weights(const mu_layout *layout, mu_training_state *state,
                                           mu_file_plan *out);
MU_MUST_USE mu_status mu_file_plan_moments(const mu_layout *layout, mu_training_state *state,
                                           const char *const names[MU_MOMENTS], mu_file_plan *out);

/* Suits MU_SCOPED, and is needed after a failure above too. */
void mu_file_plan_clear(mu_file_plan *plan);

/* Writes into an empty file. Each of the parameters' blobs is released, and left NULL, once it has
 * been written: the next step need not copy a part that it alone owns. Messages lack the path. */
MU_MUST_USE mu_status mu_file_plan_write(const mu_file_plan *plan, int fd, mu_file_seal *out);

/* Makes the parts, which were empty, and fills them. DATA_LOSS unless the file is as sealed. */
MU_MUST_USE mu_status mu_file_plan_read(const mu_file_plan *plan, const char *path,
                                        const mu_file_seal *seal);

#endif
