#include "coordinator/experts/experts.h"

#include "client/exec_rules.h"
#include "services.h"

typedef struct relay {
    mu_request *request;
    const mu_exec_request *query;
    mu_routing *routing;
} relay;

static void on_routed(void *context, const mu_exec_reply *reply) {
    MU_SCOPED(mu_free_drop) relay *call = context;
    mu_exec_answer(call->request, call->query, reply);
}

static void on_caller_gone(void *context, mu_request *request) {
    MU_SCOPED(mu_free_drop) relay *call = context;
    mu_routing_abandon(call->routing);
    mu_request_fail(request, MU_ERROR(MU_CANCELLED, "the caller has left"));
}

/* A little before the caller gives up, so that it learns which worker was late. */
static mu_time routing_deadline(const mu_request *request, const mu_exec_request *query) {
    mu_time deadline = mu_exec_deadline(query, mu_request_deadline(request));
    return deadline - MU_MIN((deadline - mu_now()) / 20, 250 * MU_MILLISECOND);
}

static mu_status start_relay(const mu_experts *experts, mu_request *request,
                             const mu_exec_request *query) {
    mu_placed *placed = NULL;
    MU_TRY(mu_registry_resolve(experts->registry, mu_request_identity(request), query->model,
                               &placed));
    if (mu_placed_is_loading(placed))
        return MU_ERROR(MU_UNAVAILABLE, "the model '%s' is still loading",
                        placed->routes->model->name);
    MU_SCOPED(mu_free_drop) relay *call = NULL;
    MU_TRY(MU_NEW(call));
    *call = (relay){.request = request, .query = query};
    MU_TRY(mu_router_exec(experts->router, placed->routes, query, routing_deadline(request, query),
                          on_routed, call, &call->routing));
    mu_request_reserve(request, mu_routing_output_bytes(call->routing));
    mu_request_watch(request, on_caller_gone, MU_TAKE(call));
    return MU_OK;
}

static mu_status serve_exec(void *experts, mu_request *request, const mu_exec_request *query) {
    mu_status status = start_relay(experts, request, query);
    if (mu_failed(status))
        mu_exec_answer(request, query, &(mu_exec_reply){.status = status});
    return MU_OK;
}

void mu_exec_serve(mu_server *server, mu_experts *experts) {
    mu_rpc_coordinator_exec_serve(server, serve_exec, experts);
    mu_rpc_coordinator_exec_stream_serve(server, serve_exec, experts);
}
