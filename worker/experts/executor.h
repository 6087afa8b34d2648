/* Serves Exec and ExecStream. Calls wait in a bounded queue, and are computed in turns. */
#ifndef MU_WORKER_EXPERTS_EXECUTOR_H
#define MU_WORKER_EXPERTS_EXECUTOR_H

#include "rpc/server.h"
#include "worker/experts/shelf.h"
#include "worker/experts/speed.h"

typedef struct mu_executor mu_executor;

/* All of it is borrowed. */
typedef struct mu_executor_options {
    mu_shelf *shelf;
    mu_compute *compute;
    mu_speedometer *speedometer;
    const char *worker_id;
} mu_executor_options;

MU_MUST_USE mu_status mu_executor_create(mu_engine *engine, mu_server *server,
                                         const mu_executor_options *options, mu_executor **out);

/* After the server is closed. */
void mu_executor_destroy(mu_executor *executor);
MU_DEFINE_DROP(mu_executor, mu_executor_destroy);

mu_pb_counters mu_executor_counters(const mu_executor *executor);

/* The calls that are waiting or running. */
uint32_t mu_executor_queued(const mu_executor *executor);

#endif
