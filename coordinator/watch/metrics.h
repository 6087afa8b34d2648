/* The cluster's metrics. */
#ifndef MU_COORDINATOR_WATCH_METRICS_H
#define MU_COORDINATOR_WATCH_METRICS_H

#include "daemon/metrics.h"

MU_MUST_USE mu_status mu_metrics_write_cluster(FILE *out, const mu_pb_status_reply *status);

#endif
