/* Reserve: slots that are held for groups yet to be made. */
#ifndef MU_COORDINATOR_GROUPS_RESERVATIONS_H
#define MU_COORDINATOR_GROUPS_RESERVATIONS_H

#include "coordinator/groups/groups.h"

void mu_reservations_serve(mu_server *server, mu_groups *groups);

/* Tells the owners of those that are waiting how they stand, and ends those whose time is up. */
void mu_reservations_review(mu_groups *groups, mu_time now);

/* Ends them all. */
void mu_reservations_end(mu_groups *groups, mu_status reason);

/* Makes the caller a user of the reservation `id`, whose slots must have room for `needs`. */
MU_MUST_USE mu_status mu_reservations_join(mu_groups *groups, const char *id,
                                           const mu_resources *needs, mu_claim **out);

#endif
