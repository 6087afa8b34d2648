/* What members are started with: their variables, and the job that they may be the ranks of. */
#ifndef MU_COORDINATOR_GROUPS_LAUNCH_H
#define MU_COORDINATOR_GROUPS_LAUNCH_H

#include "coordinator/groups/group.h"

/* All of them are ready. Logs who runs what. */
MU_MUST_USE mu_status mu_launch_newcomers(mu_hosted_group *group);

/* If it has one. The ranks' tokens are then good for nothing. */
void mu_launch_end_job(mu_hosted_group *group);

#endif
