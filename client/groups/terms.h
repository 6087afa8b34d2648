/* A caller's options for a group or a reservation, as the wire has them. */
#ifndef MU_CLIENT_GROUPS_TERMS_H
#define MU_CLIENT_GROUPS_TERMS_H

#include <muster/group.h>

#include "client/groups/resources.h"

/* NULL `items` mean 1 CPU. */
MU_MUST_USE mu_status mu_terms_read_resources(const mu_resource *items, size_t count,
                                              mu_resources *out);

/* One that is neither of the two becomes one that the coordinator refuses. */
static inline mu_pb_placement mu_terms_placement(mu_placement placement) {
    if (placement == MU_PLACEMENT_PACK)
        return MU_PB_PLACEMENT_PACK;
    return placement == MU_PLACEMENT_SPREAD ? MU_PB_PLACEMENT_SPREAD : (mu_pb_placement)INT32_MAX;
}

/* mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_terms_read_group(const mu_group_options *options,
                                          const mu_resources *resources, const char *reservation,
                                          mu_pb_group_settings **out);

#endif
