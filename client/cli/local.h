/* A cluster whose daemons are this process's children, and end with it. */
#ifndef MU_CLI_LOCAL_H
#define MU_CLI_LOCAL_H

#include <signal.h>

#include "base/path.h"
#include "client/cli/child.h"
#include "client/connection.h"

#define MU_LOCAL_START_TIMEOUT (60 * MU_SECOND)
#define MU_LOCAL_LISTEN "127.0.0.1:0"

enum {
    MU_LOCAL_MAX_WORKERS = 64
};

typedef struct mu_local_options {
    const char *state_dir; /* NULL for a temporary folder */
    const char *log_level;
} mu_local_options;

#define MU_LOCAL_LOG_OPTION(options)                            \
    MU_TEXT_OPTION("log-level", &(options)->log_level, "LEVEL", \
                   "The daemons': debug, info, warning (the default) or error.")

/* Zeroed is stopped. */
typedef struct mu_local {
    const char *log_level;
    mu_path state, programs;
    mu_path admin;            /* the folder with an admin's credentials */
    mu_connection connection; /* that admin's */
    bool temporary;
    mu_child coordinator, workers[MU_LOCAL_MAX_WORKERS];
    size_t worker_count;
} mu_local;

/* What interrupts a wait, and SIGCHLD. They are blocked from mu_local_start on. */
sigset_t mu_local_signals(void);

MU_MUST_USE mu_status mu_local_check(const mu_local_options *options);

/* Starts a coordinator at `listen` with further `flags`, and connects to it. Call it before any
 * thread starts, and stop `out` after a failure too. */
MU_MUST_USE mu_status mu_local_start(const mu_local_options *options, const char *listen,
                                     const mu_strings *flags, mu_local *out);

/* Does not wait for it to join. */
MU_MUST_USE mu_status mu_local_add_worker(mu_local *local, const char *token,
                                          const mu_strings *flags);

/* Polls `check` until it succeeds, a daemon ends, the user interrupts, or time runs out. */
MU_MUST_USE mu_status mu_local_await(mu_local *local, mu_status (*check)(mu_local *local),
                                     mu_time deadline);

/* Returns when the user interrupts, and fails if the coordinator ends first. */
MU_MUST_USE mu_status mu_local_run(mu_local *local);

MU_MUST_USE mu_status mu_local_stop(mu_local *local);

#endif
