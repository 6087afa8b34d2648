/* RunMember: a worker's part in groups. It is served on the bulk thread. */
#ifndef MU_WORKER_TASKS_WARDEN_H
#define MU_WORKER_TASKS_WARDEN_H

#include "base/path.h"
#include "collectives/host.h"
#include "worker/tasks/options.h"
#include "worker/tasks/ward.h"

/* Zeroed is closed. */
typedef struct mu_warden {
    const mu_run_options *options;
    const mu_host *host;
    mu_pb_run_offer *offer; /* NULL unless running is allowed */
    mu_path keeper;
    mu_strings variables;
    mu_wards wards;
} mu_warden;

/* Checks the options, and borrows them and the host. Close `out` after a failure too. */
MU_MUST_USE mu_status mu_warden_open(const mu_run_options *options, const mu_host *host,
                                     mu_warden *out);

/* Members are told to find the coordinator at `addresses`. */
MU_MUST_USE mu_status mu_warden_serve(mu_server *server, const mu_strings *addresses,
                                      mu_warden *warden);

/* After the host has stopped, and before the server closes. Kills the members. */
void mu_warden_close(mu_warden *warden, mu_time deadline);

#endif
