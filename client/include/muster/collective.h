/* libmuster: collectives, from C.
 *
 * Every rank of a job makes the same calls in the same order. Floats are reduced in rank order, so
 * the same inputs always give the same bits. A lost connection is mended within the job's timeout.
 * Any other failure of a call is final: later calls repeat it, the other ranks are told, and the
 * outputs of unfinished calls hold a mixture of old and new. To go on, every rank opens a new
 * communicator. */
#ifndef MUSTER_COLLECTIVE_H
#define MUSTER_COLLECTIVE_H

#include <muster/client.h>
#include <muster/method.h>
#include <muster/op.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_job_settings {
    size_t size;
    uint32_t world_size;
    uint32_t timeout_seconds; /* for a missing rank; 0 means five minutes */
    bool spread;              /* large calls are reduced on the workers */
    const char *xgboost;      /* HOST:PORT at which to serve XGBoost's protocol, or NULL */
    bool plaintext;           /* that port has no TLS, and admits anyone */
} mu_job_settings;

/* Both need an admin. */
MU_MUST_USE mu_status mu_cluster_create_job(mu_cluster *cluster, const char *name,
                                            const mu_job_settings *settings);
MU_MUST_USE mu_status mu_cluster_delete_job(mu_cluster *cluster, const char *name);

/* One rank of one run of a job. It has connections of its own, so its calls hold up nothing else on
 * the cluster. Calls on one communicator take turns. */
typedef struct mu_communicator mu_communicator;

/* Does not wait for the other ranks. */
MU_MUST_USE mu_status mu_communicator_open(mu_cluster *cluster, const char *job, uint32_t rank,
                                           mu_communicator **out);

/* Before its cluster is closed. Calls that lack this rank then fail at once. Accepts NULL. */
void mu_communicator_close(mu_communicator *communicator);

uint32_t mu_communicator_rank(const mu_communicator *communicator);
uint32_t mu_communicator_world_size(const mu_communicator *communicator);

/* `output` may be `input`. */
MU_MUST_USE mu_status mu_allreduce(mu_communicator *communicator, const void *input, void *output,
                                   size_t count, mu_dtype dtype, mu_op op);

/* `output` receives [world size, count]. `input` may be this rank's row of it. */
MU_MUST_USE mu_status mu_allgather(mu_communicator *communicator, const void *input, void *output,
                                   size_t count, mu_dtype dtype);

/* Ranks may give different counts. `*output` receives all their values in rank order, and the
 * caller frees it. `counts`, unless NULL, receives each rank's. */
MU_MUST_USE mu_status mu_allgatherv(mu_communicator *communicator, const void *input, size_t count,
                                    mu_dtype dtype, void **output, size_t *counts);

MU_MUST_USE mu_status mu_broadcast(mu_communicator *communicator, void *values, size_t count,
                                   mu_dtype dtype, uint32_t root);
MU_MUST_USE mu_status mu_barrier(mu_communicator *communicator);

/* Any of those five, for a rank that keeps several in flight. */
typedef struct mu_collective {
    size_t size;
    mu_collective_method method;
    mu_dtype dtype;
    size_t count;
    const void *input; /* of a Broadcast, the root's alone */
    void *output;      /* of a Broadcast, the others' */
    mu_op op;
    uint32_t root;
    void **gathered; /* an AllgatherV's output and counts */
    size_t *counts;
} mu_collective;

/* Begins a call, and gives its number. What it points to is in use until it has been waited for or
 * the communicator is closed. A mistake that is caught here leaves the communicator as it was. */
MU_MUST_USE mu_status mu_collective_start(mu_communicator *communicator, const mu_collective *call,
                                          uint64_t *number);

/* Waits for one call. All of them advance meanwhile, and only meanwhile. */
MU_MUST_USE mu_status mu_collective_wait(mu_communicator *communicator, uint64_t number);

#ifdef __cplusplus
}
#endif

#endif
