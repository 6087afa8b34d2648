/* How a worker comes by its certificate. */
#ifndef MU_WORKER_ENROLMENT_H
#define MU_WORKER_ENROLMENT_H

#include "rpc/engine.h"
#include "trust/credentials.h"
#include "worker/options.h"

/* Takes the operator's certificate, or the one in the state folder, or else trades the join token
 * for one and keeps it there. That waits for a coordinator that is not up yet, stepping `engine`,
 * and fails with CANCELLED if the engine is stopped. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_worker_enroll(mu_engine *engine, const mu_worker_options *options,
                                       mu_credentials *out);

#endif
