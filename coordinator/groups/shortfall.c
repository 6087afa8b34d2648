#include "coordinator/groups/shortfall.h"

#include "base/text.h"

#define SAY(out, ...) mu_text_append((out)->text, sizeof((out)->text), __VA_ARGS__)

/* Returns whether it is short. */
static bool weigh(const mu_pool *pool, const mu_amount *each, size_t slots, mu_time now,
                  mu_claim_shortfall *out) {
    double wanted = mu_amount_of(each->units) * (double)slots;
    double spare = 0;
    MU_LIST_EACH (at, &pool->nodes)
        if (mu_node_is_open(MU_OWNER(at, mu_node, link), now))
            spare +=
                mu_amount_of(mu_resources_units(&MU_OWNER(at, mu_node, link)->free, each->name));
    if (wanted - spare < mu_amount_of(1) / 2)
        return false;
    SAY(out, "; short of %s", mu_format_amount(each->name, wanted - spare).text);
    return true;
}

static void count_workers(size_t count, const char *one, const char *many,
                          mu_claim_shortfall *out) {
    if (count > 0)
        SAY(out, "; %zu %s", count, count == 1 ? one : many);
}

mu_claim_shortfall mu_claim_shortfall_of(const mu_pool *pool, const mu_claim *claim, mu_time now) {
    mu_claim_shortfall out = {0};
    size_t awaited = mu_claim_count(claim, now).awaited;
    if (awaited == 0)
        return out;
    size_t room = 0;
    size_t open = 0;
    size_t unwilling = 0;
    size_t away = 0;
    MU_LIST_EACH (at, &pool->nodes) {
        const mu_node *node = MU_OWNER(at, mu_node, link);
        bool is_open = mu_node_is_open(node, now);
        room += is_open ? mu_node_room(node, &claim->shape) : 0;
        open += is_open;
        unwilling += !node->hello->offer;
        away += node->hello->offer && !is_open;
    }
    out.lacking = awaited - MU_MIN(room, awaited);
    SAY(&out, "%zu slot%s of %s wanted, with room for %zu", awaited, awaited == 1 ? "" : "s",
        mu_format_resources(&claim->shape).text, room);
    bool any_short = false;
    for (size_t i = 0; i < claim->shape.count; i++)
        any_short |= weigh(pool, &claim->shape.items[i], awaited, now, &out);
    if (!any_short && open > 0)
        SAY(&out, "; a slot must fit on one worker");
    if (mu_list_is_empty(&pool->nodes))
        SAY(&out, "; no worker is serving");
    count_workers(unwilling, "worker was not started with --allow-run",
                  "workers were not started with --allow-run", &out);
    count_workers(away, "worker is paused, draining or out of reach",
                  "workers are paused, draining or out of reach", &out);
    return out;
}
