/* XGBoost's federated protocol. Its calls name no job, so each job has a port of its own. */
#ifndef MU_COORDINATOR_COMPAT_XGBOOST_H
#define MU_COORDINATOR_COMPAT_XGBOOST_H

#include "coordinator/collectives/jobs.h"

/* Starts a server on the bulk engine, which a failure may step. `job` must outlive its calls. */
MU_MUST_USE mu_status mu_xgboost_serve(mu_job_entry *job, const mu_address *listen,
                                       mu_server **out);

#endif
