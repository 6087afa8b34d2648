/* Serves Exec: checks each request on the engine's thread, and computes all but the smallest on
 * another. */
#ifndef MU_WORKER_EXPERTS_EXECUTOR_H
#define MU_WORKER_EXPERTS_EXECUTOR_H

#include "rpc/server.h"
#include "worker/experts/shelf.h"

typedef struct mu_executor mu_executor;

/* Borrows all but `out`, and is the only one to run `compute`. Failures name `worker_id`. */
MU_MUST_USE mu_status mu_executor_create(mu_engine *engine, mu_server *server, mu_shelf *shelf,
                                         mu_compute *compute, const char *worker_id,
                                         mu_executor **out);

/* After the server is closed. */
void mu_executor_destroy(mu_executor *executor);
MU_DEFINE_DROP(mu_executor, mu_executor_destroy);

mu_pb_counters mu_executor_counters(const mu_executor *executor);
uint32_t mu_executor_queued(const mu_executor *executor);

#endif
