/* What the coordinator serves over HTTP: probes, metrics and the status page. */
#ifndef MU_COORDINATOR_WATCH_SITE_H
#define MU_COORDINATOR_WATCH_SITE_H

#include "coordinator/coordinator.h"

MU_MUST_USE mu_status mu_site_open(mu_coordinator *coordinator, mu_http **out);

#endif
