/* Certificates for engines that exchange messages, and the directory of a job's ranks. Their
 * messages never come here. It all lives on the bulk thread, with the jobs. */
#ifndef MU_COORDINATOR_COLLECTIVES_DIRECTORY_H
#define MU_COORDINATOR_COLLECTIVES_DIRECTORY_H

#include "base/index.h"
#include "coordinator/collectives/jobs.h"

/* Zeroed is closed. */
typedef struct mu_directory {
    mu_jobs *jobs;
    mu_list attendees;
    mu_index places;
    mu_strings revoked;
    mu_timer bulletin;
} mu_directory;

void mu_directory_serve(mu_server *server, mu_jobs *jobs, mu_directory *directory);

/* After the server is destroyed. */
void mu_directory_close(mu_directory *directory);

#endif
