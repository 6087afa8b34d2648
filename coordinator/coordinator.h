/* A whole coordinator. */
#ifndef MU_COORDINATOR_COORDINATOR_H
#define MU_COORDINATOR_COORDINATOR_H

#include "base/memory.h"
#include "coordinator/options.h"

typedef struct mu_coordinator mu_coordinator;

/* Opens or makes the state, and listens. */
MU_MUST_USE mu_status mu_coordinator_create(const mu_coordinator_options *options,
                                            mu_coordinator **out);

/* The folder of the admin's credentials, or NULL when the operator supplies the certificates. */
const char *mu_coordinator_admin(const mu_coordinator *coordinator);

/* Before mu_coordinator_run: makes a worker's token if no worker has joined yet, and otherwise
 * leaves `*out` alone. The caller frees it. */
MU_MUST_USE mu_status mu_coordinator_invite_first_worker(mu_coordinator *coordinator, char **out);

/* Serves until it is stopped. */
void mu_coordinator_run(mu_coordinator *coordinator);

/* Safe from any thread. */
void mu_coordinator_stop(mu_coordinator *coordinator);

/* Gives the calls in hand a few seconds to finish. */
void mu_coordinator_destroy(mu_coordinator *coordinator);
MU_DEFINE_DROP(mu_coordinator, mu_coordinator_destroy);

#endif
