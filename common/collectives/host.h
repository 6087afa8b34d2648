/* Where a daemon runs jobs: a thread of their own, their memory, and what ties a job's rules to
 * requests and the clock. Once the thread has started, all of this is for it alone. */
#ifndef MU_COLLECTIVES_HOST_H
#define MU_COLLECTIVES_HOST_H

#include "base/options.h"
#include "collectives/job.h"
#include "rpc/collective.h"
#include "rpc/driver.h"
#include "rpc/server.h"

/* Zeroed is closed. */
typedef struct mu_host {
    mu_driver driver;
    mu_kernels kernels;
    mu_budget budget;
    mu_log log;
    mu_list jobs; /* oldest first */
    bool stopping;
} mu_host;

/* Lives inside its owner. */
typedef struct mu_hosted_job {
    mu_list link;
    mu_host *host;
    char id[MU_ID_SIZE];
    mu_job *rules;
    mu_timer timer;
    uint64_t logged_failures;
    char (*holders)[MU_ID_SIZE]; /* by rank, the id of the identity that was admitted to it */
    /* May be set, to make the ticket that goes with a session's reducers. */
    mu_status (*vouch)(struct mu_hosted_job *job, const mu_identity *holder, uint32_t rank,
                       uint64_t session, mu_blob **ticket);
    /* May be set, to run whenever the last session has gone. It may close the job. */
    void (*idle)(struct mu_hosted_job *job);
} mu_hosted_job;

#define MU_COLLECTIVE_MEMORY_OPTION(value)                                                 \
    {                                                                                      \
        "collective-memory", MU_OPTION_BYTES, (value), "SIZE",                             \
            "Memory for the collectives in flight, such as 2G. Default: a quarter of the " \
            "machine's.",                                                                  \
            MU_MIB, UINT64_MAX                                                             \
    }

/* Makes the engine, for a server's `bulk`. A `memory` of 0 means a quarter of the machine's. */
MU_MUST_USE mu_status mu_host_open(uint64_t memory, mu_log log, mu_host *out);

/* After that server has started. */
MU_MUST_USE mu_status mu_host_start(mu_host *host);

/* Before it closes: takes the engine back from the thread, and fails the calls that wait. */
void mu_host_stop(mu_host *host);

/* UNAVAILABLE from then on. */
MU_MUST_USE mu_status mu_host_check_serving(const mu_host *host);

/* After the server is destroyed, and every job is closed. */
void mu_host_close(mu_host *host);

/* NULL if there is none. */
mu_hosted_job *mu_host_find(const mu_host *host, const char *id);

/* Fills in a zeroed job, and adds it to the host. Close it after a failure too. */
MU_MUST_USE mu_status mu_hosted_job_open(mu_host *host, const char *id,
                                         const mu_pb_job_settings *settings, mu_hosted_job *out);

/* Fails the calls that wait, with `reason`. */
void mu_hosted_job_close(mu_hosted_job *job, mu_status reason);

/* For a handler, whose result this is. `request` is answered with a mu_collective_reply, and its
 * message is gone when this returns. */
MU_MUST_USE mu_status mu_hosted_job_submit(mu_hosted_job *job, mu_request *request,
                                           const mu_piece *piece);

#endif
