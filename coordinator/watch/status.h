/* The state of the whole cluster, gathered from both threads. */
#ifndef MU_COORDINATOR_WATCH_STATUS_H
#define MU_COORDINATOR_WATCH_STATUS_H

#include "coordinator/coordinator.h"

/* Borrows `overview`, which is NULL after a failure. */
typedef void (*mu_overview_receiver)(void *context, mu_status status,
                                     const mu_pb_overview *overview);

/* From the main thread, where `receive` then runs once, unless this fails. It has what `viewer` may
 * see, and only if `drawn` the heat maps and the loss curves. */
MU_MUST_USE mu_status mu_overview_start(mu_coordinator *coordinator, const mu_identity *viewer,
                                        bool drawn, mu_overview_receiver receive, void *context);

/* The RPC. */
void mu_status_serve(mu_server *server, mu_coordinator *coordinator);

#endif
