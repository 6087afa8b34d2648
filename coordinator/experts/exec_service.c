#include "coordinator/experts/experts.h"

#include "base/text.h"
#include "client/exec_rules.h"
#include "services.h"

enum {
    MAX_RELAYS = 16384
};
#define MAX_RELAYED_BYTES (4 * MU_GIB)

typedef struct relay {
    mu_list link;
    mu_experts *experts;
    mu_request *request;
    const mu_exec_request *query;
    mu_routing *routing;
    size_t bytes;
} relay;

static void answer(void *context, const mu_exec_reply *reply) {
    MU_SCOPED(mu_free_drop) relay *call = context;
    mu_list_remove(&call->link);
    call->experts->relay_count--;
    call->experts->relayed_bytes -= call->bytes;
    mu_exec_answer(call->request, call->query, reply);
}

static void call_off(void *context, mu_request *request) {
    (void)request;
    mu_routing_abandon(((relay *)context)->routing);
    answer(context, &(mu_exec_reply){.status = MU_ERROR(MU_CANCELLED, "the call was cancelled")});
}

static mu_status cancel(const mu_experts *experts, mu_request *request, uint64_t id) {
    MU_LIST_EACH (at, &experts->relays) {
        relay *call = MU_OWNER(at, relay, link);
        if (call->query->id == id && mu_request_call(call->request) == mu_request_call(request)) {
            call_off(call, call->request);
            mu_request_dismiss(request);
            return MU_OK;
        }
    }
    return MU_NO_SUCH_EXEC;
}

/* A little before the caller gives up, so that it learns which worker was late. */
static mu_time routing_deadline(const mu_request *request, const mu_exec_request *query) {
    mu_time deadline = mu_exec_deadline(query, mu_request_deadline(request));
    return deadline - MU_MIN((deadline - mu_now()) / 20, 250 * MU_MILLISECOND);
}

static mu_status start_relay(mu_experts *experts, mu_request *request,
                             const mu_exec_request *query) {
    mu_placed *placed = NULL;
    MU_TRY(mu_registry_resolve(experts->registry, mu_request_identity(request), query->model,
                               &placed));
    if (placed->loading)
        return MU_ERROR(MU_UNAVAILABLE, "the model '%s' is still loading", mu_placed_name(placed));
    if (experts->relay_count >= MAX_RELAYS || experts->relayed_bytes >= MAX_RELAYED_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the coordinator is full: it takes %d calls at once, or %s", MAX_RELAYS,
                        mu_format_bytes(MAX_RELAYED_BYTES).text);
    MU_SCOPED(mu_free_drop) relay *call = NULL;
    MU_TRY(MU_NEW(call));
    *call = (relay){.experts = experts, .request = request, .query = query};
    MU_TRY(mu_router_exec(experts->router, placed->routes, query, routing_deadline(request, query),
                          answer, call, &call->routing));
    call->bytes = mu_routing_bytes(call->routing);
    experts->relay_count++;
    experts->relayed_bytes += call->bytes;
    mu_list_append(&experts->relays, &call->link);
    mu_request_reserve(request, mu_routing_output_bytes(call->routing));
    mu_request_watch(request, call_off, MU_TAKE(call));
    return MU_OK;
}

static mu_status serve_exec(void *experts, mu_request *request, const mu_exec_request *query) {
    mu_status status =
        query->cancel ? cancel(experts, request, query->id) : start_relay(experts, request, query);
    if (mu_failed(status))
        mu_exec_answer(request, query, &(mu_exec_reply){.status = status});
    return MU_OK;
}

void mu_exec_serve(mu_server *server, mu_experts *experts) {
    mu_list_init(&experts->relays);
    mu_rpc_coordinator_exec_serve(server, serve_exec, experts);
    mu_rpc_coordinator_exec_stream_serve(server, serve_exec, experts);
}
