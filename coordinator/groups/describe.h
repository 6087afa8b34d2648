/* What a status tells of groups and their slots. */
#ifndef MU_COORDINATOR_GROUPS_DESCRIBE_H
#define MU_COORDINATOR_GROUPS_DESCRIBE_H

#include "coordinator/groups/groups.h"
#include "coordinator/watch/findings.h"

/* On the bulk thread. Only an admin is told what runs. */
MU_MUST_USE mu_status mu_groups_describe(const mu_groups *groups, const mu_identity *caller,
                                         mu_findings *out);

#endif
