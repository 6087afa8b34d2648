/* How a job's ranks cut and pace their calls, so that the server's memory does not grow with a
 * tensor or with the world. jobs.proto describes the fields. */
#ifndef MU_COORDINATOR_COLLECTIVES_TERMS_H
#define MU_COORDINATOR_COLLECTIVES_TERMS_H

#include "messages.h"

/* The terms borrow `settings`. `budget` is that of all the jobs. */
mu_pb_job_terms mu_job_terms(mu_pb_job_settings *settings, size_t budget);

#endif
