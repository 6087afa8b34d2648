/* The order in which a group's members are ranked. No I/O. */
#ifndef MU_COORDINATOR_GROUPS_ORDER_H
#define MU_COORDINATOR_GROUPS_ORDER_H

#include "base/status.h"
#include "messages.h"

/* Stably: by node, in the order first seen but with `first_node_id` ahead, and then by lowest GPU
 * id. No GPU counts as 0, and numbers come before other ids. */
MU_MUST_USE mu_status mu_order_by_node_and_gpu(mu_pb_group_member **members, size_t count,
                                               const char *first_node_id);

#endif
