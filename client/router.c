#include "client/router.h"

#include "base/text.h"
#include "client/link.h"
#include "client/split.h"

struct mu_router {
    mu_engine *engine;
    const mu_credentials *credentials;
    const mu_channel *model;
    mu_link **links;
    size_t link_count, link_capacity;
};

typedef struct routed_part {
    mu_leg leg;
    mu_routing *routing;
    mu_portion *part;
    mu_link *link;
} routed_part;

struct mu_routing {
    mu_split split;
    routed_part *parts;
    size_t waiting;
    uint32_t layer;
    mu_time started;
    mu_timer timer;
    uint64_t queue_ns, compute_ns; /* of the slowest part so far */
    mu_routing_done done;
    void *context;
};

mu_status mu_router_create(mu_engine *engine, const mu_credentials *credentials, mu_router **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_router){.engine = engine, .credentials = credentials};
    return MU_OK;
}

void mu_router_follow(mu_router *router, const mu_channel *model) {
    router->model = model;
}

void mu_router_destroy(mu_router *router) {
    for (size_t i = 0; i < router->link_count; i++)
        mu_link_break(router->links[i], MU_ERROR(MU_UNAVAILABLE, "the router is shutting down"));
    for (size_t i = 0; i < router->link_count; i++)
        mu_link_destroy(router->links[i]);
    free(router->links);
    free(router);
}

static mu_link *find_link(const mu_router *router, const char *worker_id) {
    for (size_t i = 0; i < router->link_count; i++)
        if (mu_text_equal(mu_link_worker(router->links[i]), worker_id))
            return router->links[i];
    return NULL;
}

static mu_status link_to(mu_router *router, const char *worker_id, mu_link **out) {
    if ((*out = find_link(router, worker_id)))
        return MU_OK;
    MU_TRY(MU_RESERVE(router->links, router->link_capacity, router->link_count + 1));
    MU_TRY(mu_link_create(router->engine, router->credentials, router->model, worker_id, out));
    router->links[router->link_count++] = *out;
    return MU_OK;
}

void mu_router_forget(mu_router *router, const char *worker_id, mu_status reason) {
    mu_link *link = find_link(router, worker_id);
    if (link)
        mu_link_break(link, reason);
}

size_t mu_routing_output_bytes(const mu_routing *routing) {
    return mu_exec_output_bytes(&routing->split.sizes);
}

void mu_routing_abandon(mu_routing *routing) {
    mu_timer_cancel(&routing->timer);
    for (size_t i = 0; routing->parts && i < routing->split.part_count; i++)
        mu_leg_withdraw(&routing->parts[i].leg, false);
    mu_split_clear(&routing->split);
    free(routing->parts);
    free(routing);
}

MU_DEFINE_DROP(mu_routing, mu_routing_abandon);

static void finish(mu_routing *routing, mu_status status) {
    MU_SCOPED(mu_exec_reply_clear)
    mu_exec_reply reply = {.queue_ns = routing->queue_ns, .compute_ns = routing->compute_ns};
    reply.status = mu_failed(status) ? status : mu_split_merge(&routing->split, &reply.output);
    mu_routing_done done = routing->done;
    void *context = routing->context;
    mu_routing_abandon(routing);
    done(context, &reply);
}

static void on_part_done(mu_leg *leg, const mu_exec_reply *reply) {
    routed_part *routed = MU_OWNER(leg, routed_part, leg);
    mu_routing *routing = routed->routing;
    mu_status status = reply->status;
    if (!mu_failed(status) && mu_failed(status = mu_portion_accept(routed->part, &reply->output)))
        status = mu_within(status, "%s", mu_link_describe(routed->link).text);
    if (reply->queue_ns + reply->compute_ns > routing->queue_ns + routing->compute_ns) {
        routing->queue_ns = reply->queue_ns;
        routing->compute_ns = reply->compute_ns;
    }
    if (mu_failed(status) || --routing->waiting == 0)
        finish(routing, status);
}

/* Also ends a routing that has no parts, which succeeds. */
static void on_deadline(mu_timer *timer) {
    mu_routing *routing = MU_OWNER(timer, mu_routing, timer);
    char late[320] = "";
    for (size_t i = 0; i < routing->split.part_count; i++) {
        routed_part *routed = &routing->parts[i];
        if (routed->leg.link)
            mu_text_append(late, sizeof late, "%s%s", *late ? " and " : "",
                           mu_link_describe(routed->link).text);
        mu_leg_withdraw(&routed->leg, true);
    }
    finish(routing,
           !*late ? MU_OK
                  : MU_ERROR(MU_DEADLINE_EXCEEDED, "layer %u: %s did not answer within %.3g s",
                             routing->layer, late, mu_seconds(timer->when - routing->started)));
}

static mu_status send_part(mu_router *router, const mu_routes *routes, mu_routing *routing,
                           size_t index, mu_time deadline) {
    mu_portion *part = &routing->split.parts[index];
    const mu_pb_share *share = routes->model->shares[part->share];
    routed_part *routed = &routing->parts[index];
    *routed = (routed_part){
        .leg = {.request = &part->request, .deadline = deadline, .done = on_part_done},
        .routing = routing,
        .part = part,
    };
    MU_TRY(link_to(router, share->worker_id, &routed->link));
    return mu_link_send(routed->link, share->address, &routed->leg);
}

mu_status mu_router_exec(mu_router *router, const mu_routes *routes, const mu_exec_request *request,
                         mu_time deadline, mu_routing_done done, void *context, mu_routing **out) {
    MU_SCOPED(mu_routing_drop) mu_routing *routing = NULL;
    MU_TRY(MU_NEW(routing));
    *routing = (mu_routing){.layer = request->layer,
                            .started = mu_now(),
                            .timer.fire = on_deadline,
                            .done = done,
                            .context = context};
    MU_TRY(mu_split_plan(routes, request, &routing->split));
    routing->waiting = routing->split.part_count;
    MU_TRY(MU_NEW_ARRAY(routing->parts, routing->waiting));
    for (size_t i = 0; i < routing->waiting; i++)
        MU_TRY(send_part(router, routes, routing, i, deadline));
    mu_timer_set(router->engine, &routing->timer, routing->waiting ? deadline : 0);
    if (out)
        *out = routing;
    routing = NULL;
    return MU_OK;
}
