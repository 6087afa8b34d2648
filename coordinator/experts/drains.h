/* DrainWorker. It marks a worker as draining, which the steward plans for, and waits for the
 * result. */
#ifndef MU_COORDINATOR_EXPERTS_DRAINS_H
#define MU_COORDINATOR_EXPERTS_DRAINS_H

#include "coordinator/experts/experts.h"

typedef struct mu_drains mu_drains;

MU_MUST_USE mu_status mu_drains_serve(mu_server *server, const mu_experts *experts,
                                      mu_drains **out);

/* After the server is closed. */
void mu_drains_destroy(mu_drains *drains);
MU_DEFINE_DROP(mu_drains, mu_drains_destroy);

/* Once planning has settled: calls off the drains that cannot finish. */
void mu_drains_judge(mu_drains *drains);

/* After a model has changed: tells the callers. */
void mu_drains_report(mu_drains *drains);

#endif
