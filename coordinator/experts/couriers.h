/* Brings each serving worker into line with the registry: it unloads what is gone and loads what is
 * missing, a layer at a time. Each worker has one call in flight, so its orders cannot overtake one
 * another, and all workers are served at once. A first load and a restarted worker take one path.
 */
#ifndef MU_COORDINATOR_EXPERTS_COURIERS_H
#define MU_COORDINATOR_EXPERTS_COURIERS_H

#include "client/router.h"
#include "coordinator/experts/registry.h"
#include "coordinator/members/roster.h"

typedef struct mu_couriers mu_couriers;

/* Observes `roster` and `registry`, and tells `router` of lost workers. All must outlive it. */
MU_MUST_USE mu_status mu_couriers_create(mu_engine *engine, const mu_credentials *credentials,
                                         mu_roster *roster, mu_registry *registry,
                                         mu_router *router, mu_couriers **out);
void mu_couriers_destroy(mu_couriers *couriers);
MU_DEFINE_DROP(mu_couriers, mu_couriers_destroy);

#endif
