/* How a coordinator is set up. All of it is borrowed, for the coordinator's life. */
#ifndef MU_COORDINATOR_OPTIONS_H
#define MU_COORDINATOR_OPTIONS_H

#include <stdint.h>

#include "base/log.h"
#include "base/strings.h"

/* Each field but `state_dir` may be left zero. */
typedef struct mu_coordinator_options {
    const char *state_dir;
    const char *listen;
    mu_strings sans;     /* further names or addresses by which others reach it */
    const char *tls_dir; /* the operator's own ca.pem, cert.pem and key.pem */
    mu_strings model_dirs;
    uint64_t heartbeat_timeout; /* seconds */
    uint64_t collective_memory;
    mu_log log;
} mu_coordinator_options;

#endif
