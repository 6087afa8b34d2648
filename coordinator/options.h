/* How a coordinator is set up: its own copy of a mu_coordinator_config, checked. */
#ifndef MU_COORDINATOR_OPTIONS_H
#define MU_COORDINATOR_OPTIONS_H

#include <muster/coordinator.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/log.h"

#define MU_LONGEST_HEARTBEAT_TIMEOUT 86400
#define MU_SHORTEST_CERTIFICATE_LIFETIME 8
#define MU_LONGEST_CERTIFICATE_LIFETIME (UINT64_C(3650) * 86400)

typedef struct mu_coordinator_options {
    char *state_dir; /* absolute */
    mu_address listen;
    mu_strings sans;
    char *tls_dir, *http, *join_file; /* may be NULL */
    int64_t certificate_lifetime;     /* in seconds */
    mu_strings model_dirs;
    mu_time heartbeat_timeout;
    uint64_t collective_memory;
    mu_log log;
} mu_coordinator_options;

/* Makes the state folder, and points `sink`, which the log borrows, where the config says. Clear
 * `out`, which starts zeroed, after a failure too. */
MU_MUST_USE mu_status mu_coordinator_options_read(const mu_coordinator_config *given,
                                                  mu_log_sink *sink, mu_coordinator_options *out);
void mu_coordinator_options_clear(mu_coordinator_options *options);

#endif
