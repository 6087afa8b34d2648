/* Brings each serving worker into line with the plans: it unloads models that are gone, drops what
 * is retired, and loads what is awaited, a layer at a time. Each worker has one call in flight, so
 * its orders cannot overtake one another, and all workers are served at once. */
#ifndef MU_COORDINATOR_EXPERTS_COURIERS_H
#define MU_COORDINATOR_EXPERTS_COURIERS_H

#include "coordinator/experts/experts.h"

typedef struct mu_couriers mu_couriers;

/* `experts` must outlive them. `replan` runs when there is something new to plan by. */
MU_MUST_USE mu_status mu_couriers_create(const mu_experts *experts, void (*replan)(void *context),
                                         void *context, mu_couriers **out);
void mu_couriers_destroy(mu_couriers *couriers);
MU_DEFINE_DROP(mu_couriers, mu_couriers_destroy);

/* Gives a worker that arrives a courier, and dismisses that of one that goes. */
MU_MUST_USE mu_status mu_couriers_follow(mu_couriers *couriers, const mu_roster_entry *worker,
                                         mu_effect effect);

/* After a plan or a model has changed. */
void mu_couriers_wake(mu_couriers *couriers);

/* If any worker has had calls since the last time, asks them all which experts those were for. */
void mu_couriers_count_traffic(mu_couriers *couriers);

/* Asks what it holds of each idle worker whose heartbeat tells of other bytes than its answers. */
void mu_couriers_audit(mu_couriers *couriers);

#endif
