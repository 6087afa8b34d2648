#include "coordinator/watch/site.h"

#include "coordinator/watch/metrics.h"
#include "coordinator/watch/status.h"
#include "page_files.h"
#include "rpc/json.h"

/* Anyone who reaches the port sees what a client would. */
static void inquire(void *coordinator, bool drawn, mu_overview_receiver receive,
                    mu_http_request *request) {
    mu_status status = mu_overview_start(coordinator, &(mu_identity){.role = MU_PB_ROLE_CLIENT},
                                         drawn, receive, request);
    if (mu_failed(status))
        mu_http_answer(request, status);
}

static void answer_readiness(void *request, mu_status status, const mu_pb_overview *overview) {
    (void)overview;
    mu_http_answer_probe(request, status);
}

/* Ready means that both of its threads answer. It cannot wait for workers, which find it only once
 * it is ready. */
static void serve_readiness(void *coordinator, mu_http_request *request) {
    inquire(coordinator, false, answer_readiness, request);
}

static void answer_metrics(void *request, mu_status status, const mu_pb_overview *overview) {
    mu_http_answer(request, overview
                                ? mu_metrics_write_cluster(mu_http_body(request), overview->status)
                                : status);
}

static void serve_metrics(void *context, mu_http_request *request) {
    mu_coordinator *coordinator = context;
    mu_metrics_write_daemon(mu_http_body(request), "coordinator", coordinator->members.server);
    inquire(coordinator, false, answer_metrics, request);
}

static void answer_overview(void *request, mu_status status, const mu_pb_overview *overview) {
    if (overview)
        status = mu_json_write(mu_http_body(request), mu_json_of(&overview->base), JSON_COMPACT);
    mu_http_answer(request, status);
}

static void serve_overview(void *coordinator, mu_http_request *request) {
    inquire(coordinator, true, answer_overview, request);
}

mu_status mu_site_open(mu_coordinator *coordinator, mu_http **out) {
    static const mu_http_route routes[] = {
        {"/", "text/html; charset=utf-8", .text = index_html},
        {"/page.css", "text/css; charset=utf-8", .text = page_css},
        {"/page.js", "text/javascript; charset=utf-8", .text = page_js},
        {"/overview.json", "application/json", .serve = serve_overview},
        {"/metrics", MU_METRICS_TYPE, .serve = serve_metrics},
        {"/readyz", MU_HTTP_TEXT, .serve = serve_readiness},
    };
    const mu_coordinator_options *options = &coordinator->options;
    return mu_http_open(
        coordinator->members.engine,
        &(mu_http_options){options->http, routes, MU_COUNT(routes), coordinator, options->log},
        out);
}
