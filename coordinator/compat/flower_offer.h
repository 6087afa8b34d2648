/* One version of a run's weights, as the arrays that a Flower client is sent. */
#ifndef MU_COORDINATOR_COMPAT_FLOWER_OFFER_H
#define MU_COORDINATOR_COMPAT_FLOWER_OFFER_H

#include "rpc/flower.h"
#include "tensor/parts.h"

/* Zeroed is empty. For one thread at a time. */
typedef struct mu_flower_offer {
    const mu_layout *layout;
    mu_parts base;
    mu_flower_array *arrays; /* one for each slot */
    mu_parts converted;      /* likewise, but NULL where the array lies in `base` */
    uint64_t bytes;
} mu_flower_offer;

/* A tensor's own type, or f32 if NumPy lacks that. */
mu_dtype mu_flower_dtype(const mu_slot *slot);

/* Borrows the layout and shares the weights. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_flower_offer_make(const mu_layout *layout, const mu_parts *weights,
                                           mu_flower_offer *out);

/* If so, its arrays can be sent only after mu_flower_offer_convert, which takes a while. */
bool mu_flower_offer_needs_converting(const mu_flower_offer *offer);
MU_MUST_USE mu_status mu_flower_offer_convert(mu_flower_offer *offer);

/* Once they have been encoded for the last time. Only the base is left. */
void mu_flower_offer_drop_arrays(mu_flower_offer *offer);
void mu_flower_offer_clear(mu_flower_offer *offer);

#endif
