/* Each expert's traffic and place, for the status page. */
#ifndef MU_COORDINATOR_EXPERTS_HEAT_H
#define MU_COORDINATOR_EXPERTS_HEAT_H

#include "coordinator/experts/registry.h"

/* Adds a mu_pb_heat_map for each model. */
MU_MUST_USE mu_status mu_heat_describe(const mu_registry *registry, mu_messages *out);

#endif
