#include "client/router.h"

#include "client/attempts.h"

struct mu_router {
    mu_peers peers;
    mu_list routings;
};

struct mu_routing {
    mu_list link;
    mu_attempts tree; /* the routing has a share of its routes */
    mu_time started;
    mu_timer expiry, retry;
    uint64_t version;   /* of the table, when the pairs were last sent */
    mu_status obstacle; /* while it waits to try again */

    mu_routing_done done;
    void *context;
};

mu_status mu_router_create(mu_engine *engine, const mu_credentials *credentials, mu_router **out) {
    MU_TRY(MU_NEW(*out));
    (*out)->peers = (mu_peers){.engine = engine, .credentials = credentials};
    mu_list_init(&(*out)->peers.list);
    mu_list_init(&(*out)->routings);
    return MU_OK;
}

void mu_router_follow(mu_router *router, const mu_channel *model) {
    router->peers.model = model;
}

void mu_routing_abandon(mu_routing *routing) {
    routing->tree.peers->calls -= mu_list_is_linked(&routing->link);
    mu_list_remove(&routing->link);
    mu_timer_cancel(&routing->expiry);
    mu_timer_cancel(&routing->retry);
    mu_attempts_clear(&routing->tree);
    mu_routes_drop(&routing->tree.routes);
    free(routing);
}

MU_DEFINE_DROP(mu_routing, mu_routing_abandon);

static void finish(mu_routing *routing, mu_status status) {
    const mu_pb_timing *timing = &routing->tree.timing;
    MU_SCOPED(mu_exec_reply_clear)
    mu_exec_reply reply = {.queue_ns = timing->queue_ns,
                           .compute_ns = timing->compute_ns,
                           .network_ns = timing->network_ns};
    reply.status = mu_failed(status) ? status : mu_attempts_merge(&routing->tree, &reply.output);
    if (!mu_failed(status) && timing->calls)
        mu_routes_note(routing->tree.routes, timing);
    mu_routing_done done = routing->done;
    void *context = routing->context;
    mu_routing_abandon(routing);
    done(context, &reply);
}

/* Tries again later if a newer table, or the end of the coordinator's restart, may remove the
 * obstacle. Returns whether it will. */
static bool wait_out(mu_routing *routing, mu_status obstacle, bool unanswered) {
    const mu_routes *routes = routing->tree.routes;
    const mu_peers *peers = routing->tree.peers;
    bool outdated = routing->version != routes->model->version;
    if (obstacle.code != MU_UNAVAILABLE ||
        !(routes->relayed ? unanswered : outdated || routes->model->recovering))
        return false;
    routing->obstacle = obstacle;
    mu_routes_doubt(routes);
    mu_timer_set(peers->engine, &routing->retry,
                 mu_now() + (outdated ? 0 : mu_peers_retry_interval(peers)));
    return true;
}

static mu_status send_or_wait(mu_routing *routing) {
    routing->version = routing->tree.routes->model->version;
    mu_status status = mu_attempts_send(&routing->tree);
    return wait_out(routing, status, false) ? MU_OK : status;
}

static void on_retry(mu_timer *timer) {
    mu_routing *routing = MU_OWNER(timer, mu_routing, retry);
    mu_status status = send_or_wait(routing);
    if (mu_failed(status))
        finish(routing, status);
}

static void on_ended(mu_attempts *tree, mu_status status, bool unanswered) {
    mu_routing *routing = MU_OWNER(tree, mu_routing, tree);
    if (!wait_out(routing, status, unanswered))
        finish(routing, status);
}

/* Also ends a routing that has no pairs, which succeeds. */
static void on_expiry(mu_timer *timer) {
    mu_routing *routing = MU_OWNER(timer, mu_routing, expiry);
    char late[320] = "";
    mu_attempts_time_out(&routing->tree, late, sizeof late);
    finish(routing,
           !*late ? routing->obstacle
                  : MU_ERROR(MU_DEADLINE_EXCEEDED, "layer %u: %s did not answer within %.3g s",
                             routing->tree.split.request.layer, late,
                             mu_seconds(timer->when - routing->started)));
}

size_t mu_routing_bytes(const mu_routing *routing) {
    return mu_split_bytes(&routing->tree.split);
}

size_t mu_routing_output_bytes(const mu_routing *routing) {
    return mu_exec_output_bytes(&routing->tree.split.sizes);
}

mu_status mu_router_exec(mu_router *router, mu_routes *routes, const mu_exec_request *request,
                         mu_time deadline, mu_routing_done done, void *context, mu_routing **out) {
    MU_SCOPED(mu_routing_drop) mu_routing *routing = NULL;
    MU_TRY(MU_NEW(routing));
    *routing = (mu_routing){.tree = {.peers = &router->peers,
                                     .routes = mu_routes_share(routes),
                                     .deadline = deadline,
                                     .ended = on_ended},
                            .started = mu_now(),
                            .expiry.fire = on_expiry,
                            .retry.fire = on_retry,
                            .done = done,
                            .context = context};
    MU_TRY(mu_attempts_begin(&routing->tree, request));
    MU_TRY(send_or_wait(routing));
    mu_timer_set(router->peers.engine, &routing->expiry,
                 routing->tree.split.sizes.pairs ? deadline : 0);
    mu_list_append(&router->routings, &routing->link);
    router->peers.calls++;
    if (out)
        *out = routing;
    routing = NULL;
    return MU_OK;
}

void mu_router_forget(mu_router *router, const char *worker_id, mu_status reason) {
    mu_peer *peer = mu_peers_find(&router->peers, worker_id);
    for (size_t i = 0; peer && i < MU_TRAFFICS; i++)
        mu_link_break(peer->links[i], reason);
}

void mu_router_destroy(mu_router *router) {
    while (!mu_list_is_empty(&router->routings))
        finish(MU_OWNER(router->routings.next, mu_routing, link),
               MU_ERROR(MU_UNAVAILABLE, "the router is shutting down"));
    mu_peers_clear(&router->peers);
    free(router);
}
