/* A placed model as a mu_pb_model. */
#ifndef MU_COORDINATOR_EXPERTS_PORTRAIT_H
#define MU_COORDINATOR_EXPERTS_PORTRAIT_H

#include "coordinator/experts/registry.h"

/* What its shares' assignments are. */
typedef enum mu_detail {
    MU_DETAIL_NONE,
    MU_DETAIL_ROUTES,
    MU_DETAIL_PLAN,
} mu_detail;

/* With the counts of the ledger's last review. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_portray(const mu_placed *placed, mu_detail detail, mu_pb_model **out);

/* Adds one with no detail for each model that `viewer` may see. */
MU_MUST_USE mu_status mu_portray_all(const mu_registry *registry, const mu_identity *viewer,
                                     mu_messages *out);

#endif
