/* Leaving no process behind. */
#ifndef MU_WORKER_TASKS_MEMBER_DESCENDANTS_H
#define MU_WORKER_TASKS_MEMBER_DESCENDANTS_H

#include "base/status.h"

/* For a subreaper, whose children every orphan becomes, even one in a session of its own. Kills and
 * reaps them, a generation at a time, until it has none. Gives up on one that will not die. */
MU_MUST_USE mu_status mu_descendants_kill(void);

#endif
