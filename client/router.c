#include "client/router.h"

#include <string.h>

#include "base/text.h"
#include "client/peer.h"
#include "client/split.h"

#define LARGE_BYTES MU_MIB

/* A portion is late after this many times what was expected, and this long more. */
#define HEDGE_FACTOR 4
#define HEDGE_MARGIN (20 * MU_MILLISECOND)
#define CONNECTING_MARGIN (200 * MU_MILLISECOND)

/* Between tries to hedge a portion that has nowhere else to go, or to reach a restarting cluster.
 */
#define RETRY_INTERVAL (100 * MU_MILLISECOND)

/* With more calls than this the interval grows, so that tries never take the whole thread. */
enum {
    TRIES_PER_INTERVAL = 1024
};

struct mu_router {
    mu_engine *engine;
    const mu_credentials *credentials;
    const mu_channel *model;
    mu_list peers;
    mu_list routings;
    size_t routing_count;
};

/* Attempts form a tree, whose root has every pair and goes to nobody. One is settled by its
 * worker's answer, or by all of its children, which share out its pairs. */
typedef struct attempt {
    mu_routing *routing;
    struct attempt *parent;
    mu_list sibling, children;
    size_t unsettled; /* of its children */

    mu_portion portion;
    mu_peer *peer;
    uint64_t work;
    mu_leg leg;
    bool in_flight;
    mu_time sent;
    mu_timer lateness;
} attempt;

struct mu_routing {
    mu_list link;
    mu_router *router;
    mu_routes *routes;
    mu_split split;
    mu_traffic traffic;
    attempt root;
    mu_time started, deadline;
    mu_timer timer;
    uint64_t version;   /* of the table, when the root was last covered */
    mu_status obstacle; /* while it waits to try again */

    /* Of the root's child that was settled last. */
    mu_pb_timing timing;
    mu_time last_settled;

    mu_routing_done done;
    void *context;
};

mu_status mu_router_create(mu_engine *engine, const mu_credentials *credentials, mu_router **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_router){.engine = engine, .credentials = credentials};
    mu_list_init(&(*out)->peers);
    mu_list_init(&(*out)->routings);
    return MU_OK;
}

void mu_router_follow(mu_router *router, const mu_channel *model) {
    router->model = model;
}

static const char *id_of(const mu_peer *peer) {
    return mu_link_worker(peer->links[MU_TRAFFIC_SMALL]);
}

static mu_peer *find_peer(const mu_router *router, const char *worker_id) {
    MU_LIST_EACH (at, &router->peers)
        if (mu_text_equal(id_of(MU_OWNER(at, mu_peer, link)), worker_id))
            return MU_OWNER(at, mu_peer, link);
    return NULL;
}

static mu_status provide_peer(mu_router *router, const char *worker_id, mu_peer **out) {
    if ((*out = find_peer(router, worker_id)))
        return MU_OK;
    MU_TRY(mu_peer_create(router->engine, router->credentials, router->model, worker_id, out));
    mu_list_append(&router->peers, &(*out)->link);
    return MU_OK;
}

static mu_link *link_of(const attempt *self) {
    return self->peer->links[self->routing->traffic];
}

/* Stops waiting for its own worker. */
static void recall(attempt *self, bool timed_out) {
    mu_timer_cancel(&self->lateness);
    mu_leg_withdraw(&self->leg, timed_out);
    if (self->in_flight)
        self->peer->records[self->routing->traffic].backlog -= self->work;
    self->in_flight = false;
}

static attempt *first_child(const attempt *self) {
    return mu_list_is_empty(&self->children) ? NULL
                                             : MU_OWNER(self->children.next, attempt, sibling);
}

/* The next in a walk of the tree that has parents before their children, or NULL. */
static attempt *next_attempt(const attempt *self) {
    if (first_child(self))
        return first_child(self);
    while (self->parent && self->sibling.next == &self->parent->children)
        self = self->parent;
    return self->parent ? MU_OWNER(self->sibling.next, attempt, sibling) : NULL;
}

static void discard_children(attempt *top) {
    for (attempt *self = top; self != top || first_child(top);) {
        if (first_child(self)) {
            self = first_child(self);
            continue;
        }
        attempt *leaf = self;
        self = leaf->parent;
        recall(leaf, false);
        mu_list_remove(&leaf->sibling);
        mu_portion_clear(&leaf->portion);
        free(leaf);
    }
    top->unsettled = 0;
}

void mu_routing_abandon(mu_routing *routing) {
    routing->router->routing_count -= mu_list_is_linked(&routing->link);
    mu_list_remove(&routing->link);
    mu_timer_cancel(&routing->timer);
    mu_timer_cancel(&routing->root.lateness);
    discard_children(&routing->root);
    mu_portion_clear(&routing->root.portion);
    mu_split_clear(&routing->split);
    mu_routes_drop(&routing->routes);
    free(routing);
}

MU_DEFINE_DROP(mu_routing, mu_routing_abandon);

static mu_status merge(const mu_routing *routing, mu_exec_tensor *out) {
    MU_SCOPED(mu_free_drop) mu_portion **answered = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (attempt *each = first_child(&routing->root); each; each = next_attempt(each)) {
        if (!each->portion.output)
            continue;
        MU_TRY(MU_RESERVE(answered, capacity, count + 1));
        answered[count++] = &each->portion;
    }
    return mu_split_merge(&routing->split, answered, count, out);
}

static void finish(mu_routing *routing, mu_status status) {
    const mu_pb_timing *timing = &routing->timing;
    MU_SCOPED(mu_exec_reply_clear)
    mu_exec_reply reply = {.queue_ns = timing->queue_ns,
                           .compute_ns = timing->compute_ns,
                           .network_ns = timing->network_ns};
    reply.status = mu_failed(status) ? status : merge(routing, &reply.output);
    if (!mu_failed(status) && timing->calls)
        mu_routes_note(routing->routes, timing);
    mu_routing_done done = routing->done;
    void *context = routing->context;
    mu_routing_abandon(routing);
    done(context, &reply);
}

/* What a choice is made for. */
typedef struct occasion {
    attempt *covered;
    mu_time now;
} occasion;

/* No pair goes twice to one worker, and a hedge goes to none that is in trouble itself. */
static mu_outlook foresee(void *context, const mu_pb_share *share) {
    const occasion *when = context;
    const mu_routing *routing = when->covered->routing;
    mu_peer *peer = NULL;
    if (mu_failed(provide_peer(routing->router, share->worker_id, &peer)))
        return (mu_outlook){.standing = MU_STANDING_BARRED};
    mu_outlook outlook = mu_peer_foresee(peer, share, routing->traffic, when->now);
    if (when->covered->in_flight && outlook.standing == MU_STANDING_DOUBTFUL)
        outlook.standing = MU_STANDING_BARRED;
    for (const attempt *tried = when->covered; tried; tried = tried->parent)
        if (tried->peer == peer)
            outlook.standing = MU_STANDING_BARRED;
    return outlook;
}

static void on_answer(mu_leg *leg, const mu_exec_reply *reply);
static void on_late(mu_timer *timer);

static mu_status add_child(attempt *parent, const mu_choice *choice, const mu_lot *lot) {
    mu_routing *routing = parent->routing;
    const mu_pb_share *share = routing->routes->model->shares[lot->share];
    const uint32_t *experts = mu_blob_data(routing->split.request.pair_experts);
    attempt *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (attempt){
        .routing = routing,
        .parent = parent,
        .peer = find_peer(routing->router, share->worker_id),
        .work = lot->work,
        .leg = {.request = &self->portion.request,
                .deadline = routing->deadline,
                .done = on_answer},
        .lateness.fire = on_late,
    };
    mu_list_init(&self->children);
    mu_list_append(&parent->children, &self->sibling);
    parent->unsettled++;

    mu_portion *portion = &self->portion;
    MU_TRY(MU_NEW_ARRAY(portion->pairs, lot->pair_count));
    for (size_t i = 0; i < parent->portion.pair_count; i++)
        if (choice->expert_shares[experts[parent->portion.pairs[i]]] == lot->share)
            portion->pairs[portion->pair_count++] = parent->portion.pairs[i];
    MU_TRY(mu_split_cut(&routing->split, portion));
    self->sent = mu_now();
    MU_TRY(mu_link_send(link_of(self), share->address, &self->leg));
    self->in_flight = true;
    self->peer->records[routing->traffic].backlog += self->work;
    mu_time margin = mu_link_heard(link_of(self)) ? HEDGE_MARGIN : CONNECTING_MARGIN;
    if (!routing->routes->relayed)
        mu_timer_set(routing->router->engine, &self->lateness,
                     self->sent + mu_span_of(HEDGE_FACTOR * mu_lot_seconds(lot)) + margin);
    return MU_OK;
}

/* Sends an attempt's pairs to other workers: all of them, or on failure none. */
static mu_status cover(attempt *self) {
    const mu_exec_request *whole = &self->routing->split.request;
    MU_SCOPED(mu_choice_clear) mu_choice choice = {0};
    if (!self->parent)
        self->routing->version = self->routing->routes->model->version;
    mu_status status = mu_choose(
        self->routing->routes, whole->layer, mu_blob_data(whole->pair_experts), self->portion.pairs,
        self->portion.pair_count, foresee, &(occasion){self, mu_now()}, &choice);
    for (size_t i = 0; i < choice.lot_count && !mu_failed(status); i++)
        if (choice.lots[i].pair_count > 0)
            status = add_child(self, &choice, &choice.lots[i]);
    if (mu_failed(status))
        discard_children(self);
    return status;
}

static mu_time retry_interval(const mu_router *router) {
    return RETRY_INTERVAL * (mu_time)(1 + router->routing_count / TRIES_PER_INTERVAL);
}

static void try_later(attempt *self) {
    const mu_router *router = self->routing->router;
    mu_timer_set(router->engine, &self->lateness, mu_now() + retry_interval(router));
}

static void doubt_table(const mu_routes *routes) {
    if (routes->doubt)
        routes->doubt(routes->context);
}

/* Returns whether the routing goes on. */
static bool wait_out(mu_routing *routing, mu_status obstacle, bool unanswered) {
    const mu_routes *routes = routing->routes;
    bool outdated = routing->version != routes->model->version;
    if (obstacle.code != MU_UNAVAILABLE ||
        !(routes->relayed ? unanswered : outdated || routes->model->recovering))
        return false;
    routing->obstacle = obstacle;
    doubt_table(routes);
    mu_timer_set(routing->router->engine, &routing->root.lateness,
                 mu_now() + (outdated ? 0 : retry_interval(routing->router)));
    return true;
}

static void on_retry(mu_timer *timer) {
    mu_routing *routing = MU_OWNER(timer, attempt, lateness)->routing;
    mu_status status = cover(&routing->root);
    if (mu_failed(status) && !wait_out(routing, status, false))
        finish(routing, status);
}

static void note_trouble(const attempt *self) {
    self->peer->troubled = mu_now();
    doubt_table(self->routing->routes);
}

static void on_late(mu_timer *timer) {
    attempt *self = MU_OWNER(timer, attempt, lateness);
    note_trouble(self);
    if (mu_failed(cover(self)))
        try_later(self);
}

/* Its pairs cannot be served this way, so neither can its parent's, unless that is still in flight.
 */
static void give_up(attempt *self, mu_status cause) {
    mu_routing *routing = self->routing;
    bool unanswered = !self->leg.answered;
    for (attempt *above = self->parent; above; above = above->parent) {
        discard_children(above);
        if (above->in_flight) {
            try_later(above);
            return;
        }
    }
    if (!wait_out(routing, cause, unanswered))
        finish(routing, cause);
}

static void on_failure(attempt *self, mu_status cause) {
    bool lost = cause.code == MU_UNAVAILABLE || cause.code == MU_NOT_FOUND;
    note_trouble(self);
    if (first_child(self)) /* it has been hedged already */
        return;
    mu_status covered = self->routing->routes->relayed ? cause : cover(self);
    if (!mu_failed(covered))
        return;
    if (lost && !self->routing->routes->relayed)
        cause = MU_ERROR(covered.code, "%s: %s", covered.message, cause.message);
    give_up(self, cause);
}

static void note_timing(mu_routing *routing, const attempt *last, const mu_exec_reply *reply,
                        mu_time now) {
    uint64_t took = (uint64_t)(now - last->sent);
    uint64_t compute = MU_MIN(reply->compute_ns, took);
    uint64_t queue = MU_MIN(reply->queue_ns, took - compute);
    routing->timing =
        MU_PB(timing, .worker_id = (char *)id_of(last->peer), .calls = 1,
              .network_ns = took - compute - queue, .queue_ns = queue, .compute_ns = compute,
              .alone_ns = routing->last_settled ? (uint64_t)(now - routing->last_settled) : 0);
    routing->last_settled = now;
}

static void settle(attempt *self, const mu_exec_reply *reply) {
    mu_routing *routing = self->routing;
    mu_time now = mu_now();
    for (; self->parent; self = self->parent) {
        /* One that its hedge overtook would have taken at least so long. */
        if (self->in_flight)
            mu_peer_note(self->peer, routing->traffic, self->work, now - self->sent, 0, now);
        recall(self, false);
        if (self->parent == &routing->root)
            note_timing(routing, self, reply, now);
        if (--self->parent->unsettled > 0)
            return;
    }
    finish(routing, MU_OK);
}

static void on_answer(mu_leg *leg, const mu_exec_reply *reply) {
    attempt *self = MU_OWNER(leg, attempt, leg);
    recall(self, false);
    mu_status status = reply->status;
    if (!mu_failed(status) && mu_failed(status = mu_portion_accept(&self->portion, &reply->output)))
        status = mu_within(status, "%s", mu_link_describe(link_of(self)).text);
    if (mu_failed(status)) {
        on_failure(self, status);
        return;
    }
    mu_time now = mu_now();
    mu_time computing = (mu_time)MU_MIN(reply->compute_ns, (uint64_t)(now - self->sent));
    mu_peer_note(self->peer, self->routing->traffic, self->work, computing,
                 now - self->sent - computing, now);
    discard_children(self);
    settle(self, reply);
}

/* Also ends a routing that has no pairs, which succeeds. */
static void on_deadline(mu_timer *timer) {
    mu_routing *routing = MU_OWNER(timer, mu_routing, timer);
    char late[320] = "";
    for (attempt *each = first_child(&routing->root); each; each = next_attempt(each)) {
        if (each->in_flight && !strstr(late, mu_link_describe(link_of(each)).text))
            mu_text_append(late, sizeof late, "%s%s", *late ? " and " : "",
                           mu_link_describe(link_of(each)).text);
        recall(each, true);
    }
    finish(routing,
           !*late ? routing->obstacle
                  : MU_ERROR(MU_DEADLINE_EXCEEDED, "layer %u: %s did not answer within %.3g s",
                             routing->split.request.layer, late,
                             mu_seconds(timer->when - routing->started)));
}

size_t mu_routing_output_bytes(const mu_routing *routing) {
    return mu_exec_output_bytes(&routing->split.sizes);
}

size_t mu_routing_bytes(const mu_routing *routing) {
    return mu_blob_size(routing->split.request.rows.data) + mu_routing_output_bytes(routing);
}

static mu_status begin(mu_routing *routing, const mu_exec_request *request) {
    mu_portion *all = &routing->root.portion;
    MU_TRY(mu_split_begin(routing->routes, request, &routing->split));
    routing->split.request.crowded |= !mu_list_is_empty(&routing->router->routings);
    routing->traffic =
        mu_routing_bytes(routing) > LARGE_BYTES ? MU_TRAFFIC_LARGE : MU_TRAFFIC_SMALL;
    MU_TRY(MU_NEW_ARRAY(all->pairs, routing->split.sizes.pairs));
    for (; all->pair_count < routing->split.sizes.pairs; all->pair_count++)
        all->pairs[all->pair_count] = (uint32_t)all->pair_count;
    mu_status status = cover(&routing->root);
    return wait_out(routing, status, false) ? MU_OK : status;
}

mu_status mu_router_exec(mu_router *router, mu_routes *routes, const mu_exec_request *request,
                         mu_time deadline, mu_routing_done done, void *context, mu_routing **out) {
    MU_SCOPED(mu_routing_drop) mu_routing *routing = NULL;
    MU_TRY(MU_NEW(routing));
    *routing = (mu_routing){.router = router,
                            .routes = mu_routes_share(routes),
                            .root = {.routing = routing, .lateness.fire = on_retry},
                            .started = mu_now(),
                            .deadline = deadline,
                            .timer.fire = on_deadline,
                            .done = done,
                            .context = context};
    mu_list_init(&routing->root.children);
    MU_TRY(begin(routing, request));
    mu_timer_set(router->engine, &routing->timer, routing->split.sizes.pairs ? deadline : 0);
    mu_list_append(&router->routings, &routing->link);
    router->routing_count++;
    if (out)
        *out = routing;
    routing = NULL;
    return MU_OK;
}

void mu_router_forget(mu_router *router, const char *worker_id, mu_status reason) {
    mu_peer *peer = find_peer(router, worker_id);
    for (size_t i = 0; peer && i < MU_TRAFFICS; i++)
        mu_link_break(peer->links[i], reason);
}

void mu_router_destroy(mu_router *router) {
    while (!mu_list_is_empty(&router->routings))
        finish(MU_OWNER(router->routings.next, mu_routing, link),
               MU_ERROR(MU_UNAVAILABLE, "the router is shutting down"));
    MU_LIST_EACH (at, &router->peers)
        mu_peer_destroy(MU_OWNER(at, mu_peer, link));
    free(router);
}
