/* What placement is told of the cluster, and what is made of its answer. No I/O, no clock. */
#ifndef MU_COORDINATOR_EXPERTS_PLANNER_H
#define MU_COORDINATOR_EXPERTS_PLANNER_H

#include "coordinator/experts/registry.h"
#include "coordinator/members/roster.h"

/* Plans a model, which need not be in its registry yet, and reviews its ledger. Sets its `problem`,
 * with the numbers, unless every copy has a place; and `unsaved` and `*changed` if the plan has
 * changed. */
MU_MUST_USE mu_status mu_plan_model(mu_placed *placed, const mu_roster *roster, mu_time now,
                                    bool *changed);

/* The same for a new model, which is refused unless it fits. */
MU_MUST_USE mu_status mu_plan_new_model(mu_placed *placed, const mu_roster *roster, mu_time now);

#endif
