/* libmuster-coordinator: a whole coordinator inside a program. docs/embedding.md explains it, and
 * muster/training.h has its runs.
 *
 * Every function but mu_coordinator_destroy is safe from any thread, and none from a signal
 * handler. A struct that starts with `size` may grow in later releases: set that to its sizeof.
 * Times are in seconds. */
#ifndef MUSTER_COORDINATOR_H
#define MUSTER_COORDINATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <muster/log.h>
#include <muster/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_coordinator mu_coordinator;

/* Optional, and the only function here that affects the whole process: it silences gRPC's own log,
 * lifts the limit on descriptors and has malloc reuse large blocks. Before any thread starts. */
void mu_coordinator_prepare_process(void);

/* Start from mu_coordinator_default_config. */
typedef struct mu_coordinator_config {
    size_t size;
    const char *listen;      /* HOST:PORT; port 0 picks a free one */
    const char *state_dir;   /* NULL means ~/.local/state/muster/coordinator */
    const char *const *sans; /* further names or addresses by which others reach it */
    size_t san_count;
    const char *const *model_dirs; /* the folders in which it may read models to serve */
    size_t model_dir_count;
    const char *tls_dir;        /* your own ca.pem, cert.pem and key.pem; NULL makes a CA */
    double heartbeat_timeout;   /* for workers; a run has its own, for trainers */
    uint64_t collective_memory; /* in bytes; 0 means a quarter of the machine's */
    mu_log_level log_level;
    const char *log_file; /* NULL means standard error */
    mu_log_format log_format;
    /* HOST:PORT for probes, metrics and the status page; with no host, loopback. NULL for none. */
    const char *http;
    const char *join_file;         /* a file to keep a worker's token in; may be NULL */
    uint64_t certificate_lifetime; /* of those that it issues, which are renewed halfway */
} mu_coordinator_config;

/* Fills in the first `config->size` bytes. */
void mu_coordinator_default_config(mu_coordinator_config *config);

/* Copies the config, opens or makes the state, and takes the port, where callers wait until it
 * runs. ALREADY_EXISTS if the port or the state folder is in use. */
MU_MUST_USE mu_status mu_coordinator_create(const mu_coordinator_config *config,
                                            mu_coordinator **out);

/* Stops it if need be. Close its runs first. Accepts NULL. */
void mu_coordinator_destroy(mu_coordinator *coordinator);

/* The HOST:PORT at which this machine reaches it, and the folder of an admin's credentials, which
 * is NULL with `tls_dir`. Both live as long as the coordinator. */
const char *mu_coordinator_address(const mu_coordinator *coordinator);
const char *mu_coordinator_admin(const mu_coordinator *coordinator);

/* Zero what you do not use. */
typedef struct mu_token_options {
    size_t size;
    bool has_shard; /* its holder can be this shard and no other */
    uint32_t shard;
    uint64_t lifetime; /* 0 means a day */
} mu_token_options;

/* Makes a token for the trainers of `run`, which need not exist yet. `options` may be NULL. The
 * caller frees `*out` with free(). UNAVAILABLE once the coordinator is stopping. */
MU_MUST_USE mu_status mu_coordinator_create_token(mu_coordinator *coordinator, const char *run,
                                                  const mu_token_options *options, char **out);

/* Serves on the calling thread, and returns once it has been stopped and has wound down, even if
 * the stop came first. FAILED_PRECONDITION if it is running already. It fails too if a run's
 * checkpoint on stopping did. */
MU_MUST_USE mu_status mu_coordinator_run(mu_coordinator *coordinator);

/* Serves on a thread of its own. FAILED_PRECONDITION if it is running, or has been stopped. */
MU_MUST_USE mu_status mu_coordinator_start(mu_coordinator *coordinator);

/* Is final. Runs write a checkpoint, calls in hand get a few seconds to finish, and the port and
 * the state folder are let go. That is over when this returns, unless a thread is in
 * mu_coordinator_run: then it is over when that returns. */
void mu_coordinator_stop(mu_coordinator *coordinator);

/* True from run or start until stop. */
bool mu_coordinator_is_running(mu_coordinator *coordinator);

MU_MUST_USE mu_status mu_coordinator_set_log_level(mu_coordinator *coordinator, mu_log_level level);

/* Appends to `path` from now on; NULL means standard error. A failure changes nothing. */
MU_MUST_USE mu_status mu_coordinator_set_log_file(mu_coordinator *coordinator, const char *path);

#ifdef __cplusplus
}
#endif

#endif
