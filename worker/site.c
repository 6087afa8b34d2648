#include "worker/site.h"

#include "daemon/metrics.h"

static void serve_readiness(void *context, mu_http_request *request) {
    const mu_session *session = *((mu_worker_site *)context)->session;
    mu_http_answer_probe(request, session ? mu_session_check_ready(session)
                                          : MU_ERROR(MU_UNAVAILABLE, "it has not joined yet"));
}

static void serve_metrics(void *context, mu_http_request *request) {
    const mu_worker_site *site = context;
    const mu_pb_worker_info *info = *site->session ? mu_session_describe(*site->session) : NULL;
    mu_metric_subjects self = {"muster", &info, .count = info != NULL};
    mu_metrics_write_daemon(mu_http_body(request), "worker", *site->server);
    mu_http_answer(request, mu_metrics_write_workers(mu_http_body(request), &self));
}

mu_status mu_worker_site_open(mu_engine *engine, const char *address, mu_log log,
                              mu_worker_site *site, mu_http **out) {
    static const mu_http_route routes[] = {
        {"/metrics", MU_METRICS_TYPE, .serve = serve_metrics},
        {"/readyz", MU_HTTP_TEXT, .serve = serve_readiness},
    };
    return mu_http_open(engine, &(mu_http_options){address, routes, MU_COUNT(routes), site, log},
                        out);
}
