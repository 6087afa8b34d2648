/* What the bulk thread knows, and a status tells. */
#ifndef MU_COORDINATOR_WATCH_FINDINGS_H
#define MU_COORDINATOR_WATCH_FINDINGS_H

#include "rpc/control.h"

/* Zeroed is empty. */
typedef struct mu_findings {
    mu_messages jobs, runs, loss_curves, groups, reservations, demand, nodes;
} mu_findings;

#endif
