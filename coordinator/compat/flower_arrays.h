/* Turns the arrays that a Flower client sends into parts. Both functions take a while, and use the
 * arrays up, so that a result's memory goes as that of its parts comes. */
#ifndef MU_COORDINATOR_COMPAT_FLOWER_ARRAYS_H
#define MU_COORDINATOR_COMPAT_FLOWER_ARRAYS_H

#include <muster/training.h>

#include "coordinator/compat/flower_offer.h"
#include "coordinator/training/push.h"
#include "tensor/parts.h"

/* A run's first weights, in tensors named by position. Clear both outputs after a failure too. */
MU_MUST_USE mu_status mu_flower_read_weights(const mu_flower_result *result,
                                             const mu_run_settings *settings, mu_layout *layout,
                                             mu_parts *weights);

/* Fills `push` with the change from what was offered, whose base it uses up too. */
MU_MUST_USE mu_status mu_flower_read_delta(const mu_flower_result *result, mu_flower_offer *offer,
                                           mu_push *push);

#endif
