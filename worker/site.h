/* What a worker serves over HTTP: probes and metrics. */
#ifndef MU_WORKER_SITE_H
#define MU_WORKER_SITE_H

#include "daemon/http.h"
#include "rpc/server.h"
#include "worker/session.h"

/* All of it is borrowed. The server and the session are NULL until the worker has joined. */
typedef struct mu_worker_site {
    mu_server *const *server;
    mu_session *const *session;
} mu_worker_site;

/* `site` must outlive `*out`. */
MU_MUST_USE mu_status mu_worker_site_open(mu_engine *engine, const char *address, mu_log log,
                                          mu_worker_site *site, mu_http **out);

#endif
