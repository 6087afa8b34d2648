/* libmuster: a cluster's experts, from C.
 *
 * Every function is safe from any thread; calls on one cluster take turns. A struct that starts
 * with `size` may grow in later releases: set that to its sizeof, and zero what you do not use. */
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
 * MUSTER_CREDENTIALS, the last `muster login`, or the admin of this user's own coordinator. */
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
    /* Runs on the calling thread, and may not use the cluster. */
    void (*progress)(void *context, uint64_t loaded_bytes, uint64_t total_bytes);
    void *context;
    uint32_t quantize; /* 8 or 4 turns floats into so many bits while they are loaded */
} mu_model_options;

/* Spreads the checkpoint at `path` over the workers, unless it is there already, and opens it.
 * Needs an admin. `options` may be NULL. */
MU_MUST_USE mu_status mu_model_load(mu_cluster *cluster, const char *path,
                                    const mu_model_options *options, mu_model **out);

/* Opens a model that is loaded. `options` may be NULL. */
MU_MUST_USE mu_status mu_model_open(mu_cluster *cluster, const char *name,
                                    const mu_model_options *options, mu_model **out);

/* The model stays on the workers. Accepts NULL. */
void mu_model_close(mu_model *model);

/* Takes a model off the workers. Needs an admin. */
MU_MUST_USE mu_status mu_model_unload(mu_cluster *cluster, const char *name);

/* The name lives as long as the model. */
const char *mu_model_name(const mu_model *model);
uint32_t mu_model_hidden_size(const mu_model *model);
uint32_t mu_model_layers(const mu_model *model);

/* 0 for a dense layer. */
uint32_t mu_model_experts(const mu_model *model, uint32_t layer);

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
} mu_exec;

/* Nothing refers to the arrays once this returns. */
MU_MUST_USE mu_status mu_model_exec(mu_model *model, const mu_exec *exec);

#ifdef __cplusplus
}
#endif

#endif
