/* libmuster: a cluster's experts, from C.
 *
 * Every function is safe from any thread. Calls run side by side, and those that need the
 * coordinator wait out its restart. A struct that starts with `size` may grow in later releases:
 * set that to its sizeof, and zero what you do not use. */
#ifndef MUSTER_CLIENT_H
#define MUSTER_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <muster/dtype.h>
#include <muster/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_cluster mu_cluster;
typedef struct mu_model mu_model;

typedef struct mu_connect_options {
    size_t size;
    const char *address;     /* HOST:PORT; otherwise MUSTER_ADDRESS, or the credential's own */
    const char *credentials; /* a folder with ca.pem, cert.pem and key.pem */
    const char *token;       /* presented as it is, in place of a certificate */
    uint32_t timeout_ms;     /* for connecting and for each short call; 0 means 10 s */
} mu_connect_options;

/* `options` may be NULL. With no credentials or token in them, it uses MUSTER_TOKEN,
 * MUSTER_CREDENTIALS, the last `muster login`, or the admin of a coordinator on this machine: this
 * user's own, or else the installed service's. */
MU_MUST_USE mu_status mu_connect(const mu_connect_options *options, mu_cluster **out);

/* Close its models first. Accepts NULL. */
void mu_cluster_close(mu_cluster *cluster);

typedef struct mu_model_options {
    size_t size;
    /* Exec goes by way of the coordinator, for a caller that cannot reach the workers. */
    bool through_coordinator;
    /* The rest are for mu_model_load. */
    const char *name;  /* otherwise the checkpoint's own */
    uint32_t replicas; /* 0 means 1 */
    /* Runs on the calling thread. */
    void (*progress)(void *context, uint64_t loaded_bytes, uint64_t total_bytes);
    void *context;
    uint32_t quantize; /* 8 or 4 turns floats into so many bits while they are loaded */
} mu_model_options;

/* Spreads the checkpoint at `path` over the workers, unless it is there already, and opens it.
 * Needs an admin. `options` may be NULL. */
MU_MUST_USE mu_status mu_model_load(mu_cluster *cluster, const char *path,
                                    const mu_model_options *options, mu_model **out);

/* Opens a model that is loaded, or if `name` is NULL the only one. `options` may be NULL. */
MU_MUST_USE mu_status mu_model_open(mu_cluster *cluster, const char *name,
                                    const mu_model_options *options, mu_model **out);

/* The model stays on the workers. Wait for its calls first. Accepts NULL. */
void mu_model_close(mu_model *model);

/* Takes a model off the workers. Needs an admin. */
MU_MUST_USE mu_status mu_model_unload(mu_cluster *cluster, const char *name);

/* The name lives as long as the model. */
const char *mu_model_name(const mu_model *model);
uint32_t mu_model_hidden_size(const mu_model *model);
uint32_t mu_model_layers(const mu_model *model);

/* 0 for a dense layer. */
uint32_t mu_model_experts(const mu_model *model, uint32_t layer);

/* Where a call's time went, for the part of it that ended last. */
typedef struct mu_exec_timing {
    uint64_t network_ns, queue_ns, compute_ns;
} mu_exec_timing;

/* Pair i sends row pair_rows[i] through expert pair_experts[i] of `layer`. */
typedef struct mu_exec {
    size_t size;
    uint32_t layer;
    mu_dtype dtype;
    const void *rows; /* [row_count, hidden size] */
    size_t row_count;
    const uint32_t *pair_rows;
    const uint32_t *pair_experts;
    const float *weights; /* NULL, or one for each pair */
    size_t pair_count;
    /* Receives [pair_count, hidden size], or with weights each row's weighted sum,
     * [row_count, hidden size]. Untouched after a failure. */
    void *output;
    mu_dtype output_dtype; /* MU_DTYPE_NONE means `dtype` */
    uint32_t timeout_ms;   /* 0 means a minute */
    /* Adds each row's results in the order of the pairs, so that the bits depend on neither
     * placement nor failover. Each pair's result then crosses the network. */
    bool ordered;
    mu_exec_timing *timing; /* may be NULL; set with the output */
} mu_exec;

/* Nothing refers to the arrays once this returns. A lost or late worker costs only a delay if its
 * experts have other live copies. */
MU_MUST_USE mu_status mu_model_exec(mu_model *model, const mu_exec *exec);

typedef struct mu_pending mu_pending;

/* Starts the same. It copies the inputs; `output` and `timing` must last until mu_pending_wait. The
 * first such call starts a thread that lasts as long as the cluster. */
MU_MUST_USE mu_status mu_model_exec_start(mu_model *model, const mu_exec *exec, mu_pending **out);

bool mu_pending_is_done(const mu_pending *pending);

/* Stops its work on the workers, unless it is done. It must still be waited for, and this may not
 * overlap that. */
void mu_pending_cancel(mu_pending *pending);

/* Returns the call's outcome, and frees it. */
MU_MUST_USE mu_status mu_pending_wait(mu_pending *pending);

/* One worker's part of a model. The strings last only for the visit. */
typedef struct mu_share_report {
    const char *worker_id, *address;
    const char *problem; /* why its last load failed, or "" */
    bool live;           /* it serves all of its experts */
    uint32_t experts;
    uint32_t awaited; /* of those: it cannot serve them yet */
    uint32_t extra;   /* of those: copies of busy experts, beyond the replicas */
    uint64_t bytes;
    uint64_t speed; /* in bytes of weights a second */
} mu_share_report;

/* Runs on the calling thread. */
typedef void (*mu_share_visitor)(void *context, const mu_share_report *share);

/* Visits the shares that mu_model_load would make, and loads nothing. */
MU_MUST_USE mu_status mu_model_plan(mu_cluster *cluster, const char *path,
                                    const mu_model_options *options, mu_share_visitor visit,
                                    void *context);

typedef struct mu_model_report {
    size_t size;
    bool ready;            /* every expert has all of its replicas live */
    uint32_t missing;      /* experts with no live copy */
    uint32_t moves;        /* copies that are still to be loaded or dropped */
    mu_exec_timing timing; /* the mean of recent calls, from all clients */
    char straggler[64];    /* the worker that they wait for far more than for any other, or "" */
} mu_model_report;

/* Asks the coordinator. `visit` may be NULL. */
MU_MUST_USE mu_status mu_model_describe(mu_model *model, mu_model_report *out,
                                        mu_share_visitor visit, void *context);

/* Moves a worker's experts to the others, with no failed call, and returns when it has none. It
 * gets no more until it is resumed. Refused if the others have no room. Needs an admin. */
MU_MUST_USE mu_status mu_worker_drain(mu_cluster *cluster, const char *worker_id);

/* Drains it, and then shuts it out for good. */
MU_MUST_USE mu_status mu_worker_remove(mu_cluster *cluster, const char *worker_id);

#ifdef __cplusplus
}
#endif

#endif
