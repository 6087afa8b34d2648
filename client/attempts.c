#include "client/attempts.h"

#include <string.h>

#include "base/text.h"

#define LARGE_BYTES MU_MIB

/* A portion is late after this many times what was expected, and this long more. */
#define HEDGE_FACTOR 4
#define HEDGE_MARGIN (20 * MU_MILLISECOND)
#define CONNECTING_MARGIN (200 * MU_MILLISECOND)

static mu_link *link_of(const mu_attempt *self) {
    return self->peer->links[self->tree->traffic];
}

/* Stops waiting for its own worker. */
static void recall(mu_attempt *self, bool timed_out) {
    mu_timer_cancel(&self->lateness);
    mu_leg_withdraw(&self->leg, timed_out);
    if (self->in_flight)
        self->peer->records[self->tree->traffic].backlog -= self->work;
    self->in_flight = false;
}

static mu_attempt *first_child(const mu_attempt *self) {
    return mu_list_is_empty(&self->children) ? NULL
                                             : MU_OWNER(self->children.next, mu_attempt, sibling);
}

/* The next in a walk of the tree that has parents before their children, or NULL. */
static mu_attempt *next_attempt(const mu_attempt *self) {
    if (first_child(self))
        return first_child(self);
    while (self->parent && self->sibling.next == &self->parent->children)
        self = self->parent;
    return self->parent ? MU_OWNER(self->sibling.next, mu_attempt, sibling) : NULL;
}

static void discard_children(mu_attempt *top) {
    for (mu_attempt *self = top; self != top || first_child(top);) {
        if (first_child(self)) {
            self = first_child(self);
            continue;
        }
        mu_attempt *leaf = self;
        self = leaf->parent;
        recall(leaf, false);
        mu_list_remove(&leaf->sibling);
        mu_portion_clear(&leaf->portion);
        free(leaf);
    }
    top->unsettled = 0;
}

/* What a choice is made for. */
typedef struct occasion {
    mu_attempt *covered;
    mu_time now;
} occasion;

/* No pair goes twice to one worker, and a hedge goes to none that is in trouble itself. */
static mu_outlook foresee(void *context, const mu_pb_share *share) {
    const occasion *when = context;
    const mu_attempts *tree = when->covered->tree;
    mu_peer *peer = NULL;
    if (mu_failed(mu_peers_provide(tree->peers, share->worker_id, &peer)))
        return (mu_outlook){.standing = MU_STANDING_BARRED};
    mu_outlook outlook = mu_peer_foresee(peer, share, tree->traffic, when->now);
    if (when->covered->in_flight && outlook.standing == MU_STANDING_DOUBTFUL)
        outlook.standing = MU_STANDING_BARRED;
    for (const mu_attempt *tried = when->covered; tried; tried = tried->parent)
        if (tried->peer == peer)
            outlook.standing = MU_STANDING_BARRED;
    return outlook;
}

static void on_answer(mu_leg *leg, const mu_exec_reply *reply);
static void on_late(mu_timer *timer);

static mu_status add_child(mu_attempt *parent, const mu_choice *choice, const mu_lot *lot) {
    mu_attempts *tree = parent->tree;
    const mu_pb_share *share = tree->routes->model->shares[lot->share];
    const uint32_t *experts = mu_blob_data(tree->split.request.pair_experts);
    mu_attempt *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (mu_attempt){
        .tree = tree,
        .parent = parent,
        .peer = mu_peers_find(tree->peers, share->worker_id),
        .work = lot->work,
        .leg = {.request = &self->portion.request, .deadline = tree->deadline, .done = on_answer},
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
    MU_TRY(mu_split_cut(&tree->split, portion));
    self->sent = mu_now();
    MU_TRY(mu_link_send(link_of(self), share->address, &self->leg));
    self->in_flight = true;
    self->peer->records[tree->traffic].backlog += self->work;
    mu_time margin = mu_link_heard(link_of(self)) ? HEDGE_MARGIN : CONNECTING_MARGIN;
    if (!tree->routes->relayed)
        mu_timer_set(tree->peers->engine, &self->lateness,
                     self->sent + mu_span_of(HEDGE_FACTOR * mu_lot_seconds(lot)) + margin);
    return MU_OK;
}

/* Sends an attempt's pairs to other workers: all of them, or on failure none. */
static mu_status cover(mu_attempt *self) {
    const mu_exec_request *whole = &self->tree->split.request;
    MU_SCOPED(mu_choice_clear) mu_choice choice = {0};
    mu_status status = mu_choose(
        self->tree->routes, whole->layer, mu_blob_data(whole->pair_experts), self->portion.pairs,
        self->portion.pair_count, foresee, &(occasion){self, mu_now()}, &choice);
    for (size_t i = 0; i < choice.lot_count && !mu_failed(status); i++)
        if (choice.lots[i].pair_count > 0)
            status = add_child(self, &choice, &choice.lots[i]);
    if (mu_failed(status))
        discard_children(self);
    return status;
}

static void try_later(mu_attempt *self) {
    const mu_peers *peers = self->tree->peers;
    mu_timer_set(peers->engine, &self->lateness, mu_now() + mu_peers_retry_interval(peers));
}

static void note_trouble(const mu_attempt *self) {
    self->peer->troubled = mu_now();
    mu_routes_doubt(self->tree->routes);
}

static void on_late(mu_timer *timer) {
    mu_attempt *self = MU_OWNER(timer, mu_attempt, lateness);
    note_trouble(self);
    if (mu_failed(cover(self)))
        try_later(self);
}

/* Its pairs cannot be served this way, so neither can its parent's, unless that is in flight. */
static void give_up(mu_attempt *self, mu_status cause) {
    mu_attempts *tree = self->tree;
    bool unanswered = !self->leg.answered;
    for (mu_attempt *above = self->parent; above; above = above->parent) {
        discard_children(above);
        if (above->in_flight) {
            try_later(above);
            return;
        }
    }
    tree->ended(tree, cause, unanswered);
}

static void on_failure(mu_attempt *self, mu_status cause) {
    bool lost = cause.code == MU_UNAVAILABLE || cause.code == MU_NOT_FOUND;
    note_trouble(self);
    if (first_child(self)) /* it has been hedged already */
        return;
    mu_status covered = self->tree->routes->relayed ? cause : cover(self);
    if (!mu_failed(covered))
        return;
    if (lost && !self->tree->routes->relayed)
        cause = MU_ERROR(covered.code, "%s: %s", covered.message, cause.message);
    give_up(self, cause);
}

static void note_timing(mu_attempts *tree, const mu_attempt *last, const mu_exec_reply *reply,
                        mu_time now) {
    uint64_t took = (uint64_t)(now - last->sent);
    uint64_t compute = MU_MIN(reply->compute_ns, took);
    uint64_t queue = MU_MIN(reply->queue_ns, took - compute);
    tree->timing =
        MU_PB(timing, .worker_id = (char *)mu_peer_id(last->peer), .calls = 1,
              .network_ns = took - compute - queue, .queue_ns = queue, .compute_ns = compute,
              .alone_ns = tree->last_settled ? (uint64_t)(now - tree->last_settled) : 0);
    tree->last_settled = now;
}

static void settle(mu_attempt *self, const mu_exec_reply *reply) {
    mu_attempts *tree = self->tree;
    mu_time now = mu_now();
    for (; self->parent; self = self->parent) {
        /* One that its hedge overtook would have taken at least so long. */
        if (self->in_flight)
            mu_peer_note(self->peer, tree->traffic, self->work, now - self->sent, 0, now);
        recall(self, false);
        if (self->parent == &tree->root)
            note_timing(tree, self, reply, now);
        if (--self->parent->unsettled > 0)
            return;
    }
    tree->ended(tree, MU_OK, false);
}

static void on_answer(mu_leg *leg, const mu_exec_reply *reply) {
    mu_attempt *self = MU_OWNER(leg, mu_attempt, leg);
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
    mu_peer_note(self->peer, self->tree->traffic, self->work, computing,
                 now - self->sent - computing, now);
    discard_children(self);
    settle(self, reply);
}

mu_status mu_attempts_begin(mu_attempts *tree, const mu_exec_request *request) {
    mu_portion *all = &tree->root.portion;
    tree->root.tree = tree;
    mu_list_init(&tree->root.children);
    MU_TRY(mu_split_begin(tree->routes, request, &tree->split));
    tree->split.request.crowded |= tree->peers->calls > 0;
    tree->traffic =
        mu_split_bytes(&tree->split) > LARGE_BYTES ? MU_TRAFFIC_LARGE : MU_TRAFFIC_SMALL;
    MU_TRY(MU_NEW_ARRAY(all->pairs, tree->split.sizes.pairs));
    for (; all->pair_count < tree->split.sizes.pairs; all->pair_count++)
        all->pairs[all->pair_count] = (uint32_t)all->pair_count;
    return MU_OK;
}

mu_status mu_attempts_send(mu_attempts *tree) {
    return cover(&tree->root);
}

mu_status mu_attempts_merge(const mu_attempts *tree, mu_exec_tensor *out) {
    MU_SCOPED(mu_free_drop) mu_portion **answered = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (mu_attempt *each = first_child(&tree->root); each; each = next_attempt(each)) {
        if (!each->portion.output)
            continue;
        MU_TRY(MU_RESERVE(answered, capacity, count + 1));
        answered[count++] = &each->portion;
    }
    return mu_split_merge(&tree->split, answered, count, out);
}

void mu_attempts_time_out(mu_attempts *tree, char *late, size_t size) {
    for (mu_attempt *each = first_child(&tree->root); each; each = next_attempt(each)) {
        if (!each->in_flight)
            continue;
        mu_identity_text worker = mu_link_describe(link_of(each));
        if (!strstr(late, worker.text))
            mu_text_append(late, size, "%s%s", *late ? " and " : "", worker.text);
        recall(each, true);
    }
}

void mu_attempts_clear(mu_attempts *tree) {
    discard_children(&tree->root);
    mu_portion_clear(&tree->root.portion);
    mu_split_clear(&tree->split);
}
