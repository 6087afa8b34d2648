#include "coordinator/groups/pool.h"

#include "base/text.h"
#include "rpc/control.h"

static mu_node *node_at(const mu_list *link) {
    return MU_OWNER(link, mu_node, link);
}

static mu_claim_slot *slot_at(const mu_list *link) {
    return MU_OWNER(link, mu_claim_slot, link);
}

static void destroy_node(mu_node *node) {
    mu_list_remove(&node->link);
    mu_pb_drop(&node->hello);
    free(node);
}

MU_DEFINE_DROP(mu_node, destroy_node);

void mu_pool_init(mu_pool *pool) {
    mu_list_init(&pool->nodes);
    mu_list_init(&pool->claims);
}

void mu_pool_clear(mu_pool *pool) {
    MU_LIST_EACH (at, &pool->nodes)
        destroy_node(node_at(at));
}

static mu_node *find_node(const mu_pool *pool, const char *id) {
    MU_LIST_EACH (at, &pool->nodes)
        if (mu_text_equal(node_at(at)->id, id))
            return node_at(at);
    return NULL;
}

void mu_pool_withdraw(mu_pool *pool, const char *id) {
    mu_node *node = find_node(pool, id);
    if (!node)
        return;
    MU_LIST_EACH (claim, &pool->claims)
        MU_LIST_EACH (at, &MU_OWNER(claim, mu_claim, link)->slots)
            if (slot_at(at)->node == node)
                slot_at(at)->node = NULL;
    destroy_node(node);
}

static mu_status read_offer(const mu_pb_run_offer *offer, mu_resources *out) {
    MU_TRY(mu_resources_read(offer->resources, offer->n_resources, out));
    if (offer->n_gpu_ids > MU_MAX_GPUS ||
        mu_resources_units(out, MU_GPU) != offer->n_gpu_ids * MU_ONE)
        return MU_ERROR(MU_INVALID_ARGUMENT, "an offer needs an id for each of at most %d GPUs",
                        MU_MAX_GPUS);
    return MU_OK;
}

static bool offer_alike(const mu_node *a, const mu_node *b) {
    if (!a->hello->offer != !b->hello->offer || a->total.count != b->total.count)
        return false;
    for (size_t i = 0; i < a->total.count; i++)
        if (!mu_text_equal(a->total.items[i].name, b->total.items[i].name) ||
            a->total.items[i].units != b->total.items[i].units)
            return false;
    return true;
}

mu_status mu_pool_admit(mu_pool *pool, const char *id, const mu_pb_hello_request *hello,
                        bool closed) {
    MU_SCOPED(mu_node_drop) mu_node *fresh = NULL;
    MU_TRY(MU_NEW(fresh));
    MU_SET_TEXT(fresh->id, id);
    MU_TRY(MU_PB_CLONE(fresh->hello, hello));
    mu_status sound = hello->offer ? read_offer(hello->offer, &fresh->total) : MU_OK;
    fresh->free = fresh->total;
    fresh->closed = closed;
    mu_node *node = find_node(pool, id);
    if (node && !mu_failed(sound) && offer_alike(node, fresh)) {
        mu_pb_drop(&node->hello);
        node->hello = MU_TAKE(fresh->hello);
        node->closed = closed;
        node->shunned_until = 0;
        return MU_OK;
    }
    mu_pool_withdraw(pool, id);
    MU_TRY(sound);
    mu_list_append(&pool->nodes, &MU_TAKE(fresh)->link);
    return MU_OK;
}

bool mu_node_is_open(const mu_node *node, mu_time now) {
    return node->hello->offer && !node->closed && now >= node->shunned_until;
}

/* Whole GPUs must be unshared, and a share lies within one. */
static size_t gpu_room(const mu_node *node, uint64_t wanted) {
    uint64_t share = MU_MIN(wanted, MU_ONE);
    uint64_t shares = 0;
    for (size_t i = 0; i < node->hello->offer->n_gpu_ids; i++)
        shares += (MU_ONE - node->gpu_used[i]) / share;
    return shares / (wanted / share);
}

size_t mu_node_room(const mu_node *node, const mu_resources *shape) {
    size_t room = MU_MAX_NODE_SLOTS - node->slots;
    for (size_t i = 0; i < shape->count; i++) {
        const mu_amount *wanted = &shape->items[i];
        if (wanted->units == 0)
            continue;
        size_t fits = mu_text_equal(wanted->name, MU_GPU)
                          ? gpu_room(node, wanted->units)
                          : mu_resources_units(&node->free, wanted->name) / wanted->units;
        room = MU_MIN(room, fits);
    }
    return room;
}

/* The fullest that will do, so that shares leave whole ones free; and of those, the first. */
static uint64_t choose_gpus(const mu_node *node, uint64_t wanted) {
    uint64_t share = MU_MIN(wanted, MU_ONE);
    uint64_t chosen = 0;
    for (; wanted > 0; wanted -= share) {
        size_t best = MU_MAX_GPUS;
        for (size_t i = 0; i < node->hello->offer->n_gpu_ids; i++)
            if (!(chosen >> i & 1) && node->gpu_used[i] + share <= MU_ONE &&
                (best == MU_MAX_GPUS || node->gpu_used[i] > node->gpu_used[best]))
                best = i;
        chosen |= best < MU_MAX_GPUS ? UINT64_C(1) << best : 0;
    }
    return chosen;
}

/* Moves a slot's resources out of what its node has free, or with a `sign` of -1 back into it. */
static void account(const mu_claim_slot *slot, const mu_resources *shape, int sign) {
    mu_node *node = slot->node;
    uint64_t factor = (uint64_t)sign;
    node->slots += factor;
    for (size_t i = 0; i < node->free.count; i++)
        node->free.items[i].units -= factor * mu_resources_units(shape, node->free.items[i].name);
    uint64_t gpus = mu_resources_units(shape, MU_GPU);
    for (size_t i = 0; i < MU_MAX_GPUS; i++)
        node->gpu_used[i] += factor * (slot->gpus >> i & 1) * MU_MIN(gpus, MU_ONE);
}

/* Whether the next of `left` slots is better on `a` than on `b`. */
static bool suits_better(const mu_node *a, const mu_node *b, mu_pb_placement placement,
                         size_t left) {
    if (placement == MU_PB_PLACEMENT_SPREAD)
        return a->ours != b->ours ? a->ours < b->ours : a->room > b->room;
    if (a->ours != b->ours)
        return a->ours > b->ours;
    /* The snuggest that takes them all, or else the roomiest. */
    return a->room >= left && b->room >= left ? a->room < b->room : a->room > b->room;
}

static mu_node *choose_node(const mu_pool *pool, mu_pb_placement placement, size_t left) {
    mu_node *best = NULL;
    MU_LIST_EACH (at, &pool->nodes)
        if (node_at(at)->room > 0 && (!best || suits_better(node_at(at), best, placement, left)))
            best = node_at(at);
    return best;
}

static bool is_awaited(const mu_claim_slot *slot) {
    return !slot->node && !slot->taken;
}

/* Sets each node's `room` and `ours`, and returns the sum of the first. */
static size_t survey(mu_pool *pool, const mu_claim *claim, mu_time now) {
    size_t room = 0;
    MU_LIST_EACH (at, &pool->nodes) {
        mu_node *node = node_at(at);
        node->room = mu_node_is_open(node, now) ? mu_node_room(node, &claim->shape) : 0;
        node->ours = 0;
        room += node->room;
    }
    MU_LIST_EACH (at, &claim->slots)
        if (slot_at(at)->node)
            slot_at(at)->node->ours++;
    return room;
}

static void grant(mu_pool *pool, mu_claim *claim, mu_time now) {
    size_t left = mu_claim_count(claim, now).awaited;
    if (left == 0 || survey(pool, claim, now) < left)
        return;
    MU_LIST_EACH (at, &claim->slots) {
        mu_claim_slot *slot = slot_at(at);
        if (!is_awaited(slot) || !(slot->node = choose_node(pool, claim->placement, left--)))
            continue;
        slot->gpus = choose_gpus(slot->node, mu_resources_units(&claim->shape, MU_GPU));
        slot->node->room--;
        slot->node->ours++;
        account(slot, &claim->shape, 1);
    }
}

void mu_pool_grant(mu_pool *pool, mu_time now) {
    MU_LIST_EACH (at, &pool->claims)
        grant(pool, MU_OWNER(at, mu_claim, link), now);
}

mu_status mu_claim_create(mu_pool *pool, const char *id, const mu_resources *shape,
                          mu_pb_placement placement, mu_claim **out) {
    if (placement == MU_PB_PLACEMENT_UNSPECIFIED)
        placement = MU_PB_PLACEMENT_PACK;
    if (placement != MU_PB_PLACEMENT_PACK && placement != MU_PB_PLACEMENT_SPREAD)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the placement must be pack or spread");
    mu_claim *claim = NULL;
    MU_TRY(MU_NEW(claim));
    *claim = (mu_claim){.shape = *shape, .placement = placement, .users = 1};
    MU_SET_TEXT(claim->id, id);
    mu_list_init(&claim->slots);
    mu_list_append(&pool->claims, &claim->link);
    *out = claim;
    return MU_OK;
}

static void destroy_slot(const mu_claim *claim, mu_claim_slot *slot) {
    if (slot->node)
        account(slot, &claim->shape, -1);
    mu_list_remove(&slot->link);
    free(slot);
}

void mu_claim_leave(mu_claim *claim) {
    if (--claim->users > 0)
        return;
    MU_LIST_EACH (at, &claim->slots)
        destroy_slot(claim, slot_at(at));
    mu_list_remove(&claim->link);
    free(claim);
}

mu_status mu_claim_grow(mu_claim *claim, size_t count) {
    if (count == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the number of workers must be at least 1");
    if (count > MU_MAX_SLOTS - mu_claim_count(claim, 0).slots)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a group or a reservation has at most %d slots",
                        MU_MAX_SLOTS);
    for (size_t i = 0; i < count; i++) {
        mu_claim_slot *slot = NULL;
        MU_TRY(MU_NEW(slot));
        mu_list_append(&claim->slots, &slot->link);
    }
    return MU_OK;
}

void mu_claim_trim(mu_claim *claim) {
    MU_LIST_EACH (at, &claim->slots)
        if (!claim->kept && !slot_at(at)->taken)
            destroy_slot(claim, slot_at(at));
}

static bool is_vacant(const mu_claim_slot *slot, mu_time now) {
    return !slot->taken && slot->node && now >= slot->node->shunned_until;
}

mu_claim_counts mu_claim_count(const mu_claim *claim, mu_time now) {
    mu_claim_counts counts = {0};
    MU_LIST_EACH (at, &claim->slots) {
        counts.slots++;
        counts.taken += slot_at(at)->taken;
        counts.awaited += is_awaited(slot_at(at));
        counts.vacant += is_vacant(slot_at(at), now);
    }
    return counts;
}

mu_claim_slot *mu_claim_take(mu_claim *claim, mu_time now) {
    MU_LIST_EACH (at, &claim->slots) {
        if (is_vacant(slot_at(at), now)) {
            slot_at(at)->taken = true;
            return slot_at(at);
        }
    }
    return NULL;
}

void mu_claim_give_back(mu_claim *claim, mu_claim_slot *slot) {
    slot->taken = false;
    if (!claim->kept)
        destroy_slot(claim, slot);
}
