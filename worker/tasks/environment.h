/* The variables that a member gets from its worker. They are picked by name, since any other might
 * be a secret. */
#ifndef MU_WORKER_TASKS_ENVIRONMENT_H
#define MU_WORKER_TASKS_ENVIRONMENT_H

#include "base/status.h"
#include "worker/tasks/options.h"

/* Adds NAME=VALUE for each. Fails if members could not be run as the user in `options`. */
MU_MUST_USE mu_status mu_environment_list(const mu_run_options *options, mu_strings *out);

#endif
