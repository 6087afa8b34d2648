/* Whether a worker can stop without failing a call. No I/O, no clock. */
#ifndef MU_COORDINATOR_EXPERTS_RELIANCE_H
#define MU_COORDINATOR_EXPERTS_RELIANCE_H

#include "coordinator/experts/ledger.h"
#include "coordinator/members/roster.h"

/* The later, the more reason to stay. */
typedef enum mu_reliance {
    MU_RELIANCE_NONE,
    MU_RELIANCE_STUCK,   /* it has only copies, and no others are planned */
    MU_RELIANCE_PASSING, /* others are planned, or have yet to say what they hold */
} mu_reliance;

/* Of one model on one worker. Copies on workers that are stopping too do not count. */
mu_reliance mu_reliance_on(const mu_ledger *ledger, const mu_roster *roster, const char *worker_id);

#endif
