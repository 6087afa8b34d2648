/* Why a claim has to wait. */
#ifndef MU_COORDINATOR_GROUPS_SHORTFALL_H
#define MU_COORDINATOR_GROUPS_SHORTFALL_H

#include "coordinator/groups/pool.h"

typedef struct mu_claim_shortfall {
    size_t lacking; /* slots that there is no room for */
    char text[440];
} mu_claim_shortfall;

/* Zeroed if the claim awaits nothing. */
mu_claim_shortfall mu_claim_shortfall_of(const mu_pool *pool, const mu_claim *claim, mu_time now);

#endif
