/* grpc.health.v1. A server that answers at all is serving. */
#include "rpc/server_private.h"

#include "base/text.h"
#include "services.h"

/* Anyone may watch, and for as long as they like. */
enum {
    MAX_WATCHES = 1024
};

static bool has_service(const mu_server *server, const char *name) {
    for (size_t i = 0; i < server->service_count; i++)
        if (mu_text_equal(server->services[i]->name, name))
            return true;
    return !*name;
}

static mu_status check(void *server, mu_request *request, const mu_pb_health_check_request *query) {
    if (!has_service(server, query->service))
        return MU_ERROR(MU_NOT_FOUND, "there is no service '%s' here", query->service);
    mu_rpc_health_v1_health_check_reply(
        request, &MU_PB(health_check_response, .status = MU_PB_SERVING_STATUS_SERVING));
    return MU_OK;
}

static void end_watch(void *context, mu_request *request) {
    ((mu_server *)context)->watches--;
    mu_request_fail(request, MU_ERROR(MU_CANCELLED, "the watch is over"));
}

static mu_status watch(void *context, mu_request *request,
                       const mu_pb_health_check_request *query) {
    mu_server *server = context;
    if (server->watches == MAX_WATCHES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%d callers are watching already", MAX_WATCHES);
    server->watches++;
    mu_pb_serving_status status = has_service(server, query->service)
                                      ? MU_PB_SERVING_STATUS_SERVING
                                      : MU_PB_SERVING_STATUS_SERVICE_UNKNOWN;
    mu_request_watch(request, end_watch, server);
    mu_rpc_health_v1_health_watch_report(request, &MU_PB(health_check_response, .status = status));
    return MU_OK;
}

void mu_health_serve(mu_server *server) {
    mu_rpc_health_v1_health_check_serve(server, check, server);
    mu_rpc_health_v1_health_watch_serve(server, watch, server);
}
