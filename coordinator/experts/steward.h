/* Keeps the models' plans in step with the cluster, and serves DrainWorker.
 *
 * It plans again when a worker comes, goes, is drained or changes speed, when a load fails, and as
 * traffic is counted. The couriers carry the plans out. */
#ifndef MU_COORDINATOR_EXPERTS_STEWARD_H
#define MU_COORDINATOR_EXPERTS_STEWARD_H

#include "coordinator/experts/experts.h"

typedef struct mu_steward mu_steward;

/* Observes the roster and the registry of `experts`, which must outlive it. A worker that leaves is
 * waited for for `patience` if its experts have other replicas. */
MU_MUST_USE mu_status mu_steward_create(mu_server *server, const mu_experts *experts,
                                        mu_time patience, mu_steward **out);

/* After the server is closed. */
void mu_steward_destroy(mu_steward *steward);
MU_DEFINE_DROP(mu_steward, mu_steward_destroy);

#endif
