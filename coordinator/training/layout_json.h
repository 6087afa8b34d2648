/* A model's tensors as a checkpoint lists them: in order, each with its own type. */
#ifndef MU_COORDINATOR_TRAINING_LAYOUT_JSON_H
#define MU_COORDINATOR_TRAINING_LAYOUT_JSON_H

#include "tensor/json.h"
#include "tensor/layout.h"

/* Where the list is in the __metadata__ of a checkpoint's weights, as text. */
#define MU_LAYOUT_METADATA "muster.tensors"

/* NULL if memory runs out. The caller releases it. */
json_t *mu_layout_to_json(const mu_layout *layout);

/* `list` may be anything, or NULL. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_layout_from_json(json_t *list, mu_layout *out);

#endif
