/* A native push on its way in, part by part. For the bulk thread. */
#ifndef MU_COORDINATOR_TRAINING_DELIVERY_H
#define MU_COORDINATOR_TRAINING_DELIVERY_H

#include "coordinator/training/seat.h"
#include "rpc/server.h"
#include "rpc/weights.h"

typedef struct mu_delivery mu_delivery;

/* For a handler, whose result this is. `*current` is the seat's unfinished push, or NULL, and must
 * stay where it is. */
MU_MUST_USE mu_status mu_delivery_receive(mu_seat *seat, mu_delivery **current, mu_request *request,
                                          const mu_push_request *message);

/* Leaves NULL. The parts that are still being stored are answered with `reason`. */
void mu_delivery_abandon(mu_delivery **current, mu_status reason);

#endif
