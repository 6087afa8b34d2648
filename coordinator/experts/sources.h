/* Whom a worker that has no copy of a checkpoint should ask for experts. */
#ifndef MU_COORDINATOR_EXPERTS_SOURCES_H
#define MU_COORDINATOR_EXPERTS_SOURCES_H

#include "coordinator/experts/registry.h"

/* Adds a mu_pb_source for the coordinator, for some workers with the checkpoint, for some that may
 * have these experts in their caches, and for some others. Different askers get different ones. */
MU_MUST_USE mu_status mu_list_sources(const mu_placed *placed, const mu_stake *asker,
                                      const mu_pb_layer_experts *wanted, mu_messages *out);

#endif
