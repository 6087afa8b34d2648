/* The real coordinator and real workers, as nodes. */
#ifndef SIM_CLUSTER_H
#define SIM_CLUSTER_H

#include "client/cluster.h"
#include "coordinator/coordinator.h"
#include "nodes.h"
#include "promises.h"

#define SIM_HEARTBEAT_TIMEOUT (5 * MU_SECOND)

/* Of a short call from libmuster. */
#define SIM_SHORT_CALL (10 * MU_SECOND + SIM_MARGIN)

/* Small, so that a small tensor has several parts. */
#define SIM_COLLECTIVE_MEMORY (256 * MU_KIB)

enum {
    SIM_MAX_WORKERS = 4,
    SIM_WORKER_CPUS = 2
};

/* The coordinator and the workers of even index can read `model_dir`; the others must fetch. */
void sim_cluster_start(const char *model_dir, unsigned workers);

/* Each daemon in good order. */
void sim_cluster_stop(void);

sim_node *sim_coordinator_node(void);

/* NULL unless it is serving. */
const mu_coordinator *sim_coordinator(void);

/* Whether the coordinator counts on every worker. */
bool sim_workers_are_serving(void);

/* For the director, once the faults have ceased and the clients have gone. Waits until every worker
 * serves and the daemons have long made no call: no Hello, no new stream of heartbeats, no order.
 */
void sim_await_rest(void);

/* Tries until it has connected as an admin; NULL if the node is told to stop first. */
mu_cluster *sim_connect_admin(const sim_node *node);

/* A unary call, with any failure but a want of the coordinator named in `allowed`. */
#define SIM_ASK(cluster, method, request, reply, allowed)                                       \
    SIM_CALL(mu_rpc_coordinator_##method##_wait((cluster)->connection.channel, request,         \
                                                mu_connection_deadline(&(cluster)->connection), \
                                                reply),                                         \
             SIM_SHORT_CALL, SIM_UNREACHED | (allowed))

#endif
