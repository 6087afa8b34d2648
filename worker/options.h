/* How a worker is set up. All of it is borrowed, for the worker's life. */
#ifndef MU_WORKER_OPTIONS_H
#define MU_WORKER_OPTIONS_H

#include <stdint.h>

#include "base/log.h"
#include "base/strings.h"
#include "worker/tasks/options.h"

/* Each field but `state_dir` may be left zero. */
typedef struct mu_worker_options {
    const char *state_dir;
    const char *join;        /* a token; needed only the first time */
    const char *coordinator; /* addresses to use in place of the token's */
    const char *tls_dir;     /* the operator's own ca.pem, cert.pem and key.pem */
    const char *listen;
    const char *advertise;
    const char *host_name;
    const char *http;
    uint64_t drain_timeout; /* in seconds */
    mu_strings model_dirs;
    uint64_t memory;
    uint64_t collective_memory;
    uint64_t threads;
    uint64_t speed;
    const char *cache_dir;
    uint64_t cache_size; /* UINT64_MAX for the default */
    mu_run_options run;
    mu_log log;
} mu_worker_options;

#endif
