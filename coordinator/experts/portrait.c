#include "coordinator/experts/portrait.h"

/* A straggler alone holds calls up for this much of their time, and for so many times as long as
 * the next worst does. */
#define STRAGGLING_SHARE 0.2
#define STRAGGLING_FACTOR 2

enum {
    LEAST_CALLS = 16
};

static mu_status add_share(const mu_placed *placed, const mu_stake *stake, mu_detail detail,
                           mu_messages *out) {
    const mu_ledger *ledger = &placed->ledger;
    const mu_stake_sums *sums = &stake->sums;
    MU_SCOPED(mu_messages_clear) mu_messages assignments = {0};
    MU_SCOPED(mu_messages_clear) mu_messages awaited = {0};
    mu_copy_filter assigned = {detail == MU_DETAIL_PLAN ? MU_COPY_PLANNED : MU_COPY_HELD, 0};
    if (detail != MU_DETAIL_NONE)
        MU_TRY(mu_ledger_list(ledger, stake, assigned, SIZE_MAX, &assignments));
    if (detail == MU_DETAIL_ROUTES && sums->awaited > 0)
        MU_TRY(mu_ledger_list(ledger, stake, (mu_copy_filter){MU_COPY_PLANNED, MU_COPY_HELD},
                              SIZE_MAX, &awaited));
    mu_pb_share share =
        MU_PB(share, .worker_id = (char *)stake->worker_id, .address = (char *)stake->address.text,
              .expert_count = sums->wanted, .bytes = sums->wanted_bytes, .speed = stake->speed,
              .n_assignments = assignments.count, .assignments = assignments.items,
              .n_awaited = awaited.count, .awaited = awaited.items);
    if (detail != MU_DETAIL_PLAN) {
        share.live = stake->attendance == MU_SERVING && sums->awaited == 0;
        share.problem = (char *)stake->problem.message;
        share.awaited_count = sums->awaited;
        share.extra_count = sums->extra;
        share.timing = mu_routes_timing(placed->routes, stake->worker_id);
    }
    return mu_messages_add(out, &share.base);
}

static void sum_timings(mu_pb_model *model) {
    const mu_pb_timing *all = model->timing;
    const mu_pb_timing *worst = NULL;
    uint64_t next_worst = 0;
    for (size_t i = 0; i < model->n_shares; i++) {
        const mu_pb_timing *own = model->shares[i]->timing;
        if (!own)
            continue;
        mu_timing_add(model->timing, own);
        next_worst = MU_MAX(next_worst, worst ? MU_MIN(worst->alone_ns, own->alone_ns) : 0);
        worst = worst && worst->alone_ns >= own->alone_ns ? worst : own;
    }
    if (worst && all->calls >= LEAST_CALLS && worst->alone_ns > STRAGGLING_FACTOR * next_worst &&
        (double)worst->alone_ns >
            STRAGGLING_SHARE * (double)(all->network_ns + all->queue_ns + all->compute_ns))
        model->straggler = worst->worker_id;
}

static mu_pb_model_state state_of(const mu_placed *placed) {
    if (placed->loading)
        return MU_PB_MODEL_STATE_LOADING;
    return placed->ledger.degraded ? MU_PB_MODEL_STATE_DEGRADED : MU_PB_MODEL_STATE_READY;
}

mu_status mu_portray(const mu_placed *placed, mu_detail detail, mu_pb_model **out) {
    const mu_ledger *ledger = &placed->ledger;
    const mu_pb_model *last = placed->routes->model;
    mu_pb_model model =
        MU_PB(model, .name = last->name, .manifest = last->manifest, .path = last->path,
              .replicas = ledger->replicas, .version = last->version, .state = state_of(placed),
              .missing = ledger->missing, .recovering = mu_ledger_is_recovering(ledger),
              .problem = (char *)placed->problem.message, .timing = &MU_PB(timing));
    MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
    for (size_t i = 0; i < ledger->stake_count; i++) {
        const mu_stake *stake = ledger->stakes[i];
        if (stake->sums.wanted + stake->sums.unwanted > 0 || mu_failed(stake->problem))
            MU_TRY(add_share(placed, stake, detail, &shares));
        model.bytes += stake->sums.wanted_bytes;
        model.moves += stake->sums.awaited + stake->sums.unwanted;
    }
    model.n_shares = shares.count;
    model.shares = shares.items;
    sum_timings(&model);
    if (detail == MU_DETAIL_PLAN)
        model = MU_PB(model, .name = model.name, .manifest = model.manifest, .path = model.path,
                      .replicas = model.replicas, .state = MU_PB_MODEL_STATE_PLANNED,
                      .bytes = model.bytes, .n_shares = model.n_shares, .shares = model.shares);
    return MU_PB_CLONE(*out, &model);
}

mu_status mu_portray_all(const mu_registry *registry, const mu_identity *viewer, mu_messages *out) {
    MU_LIST_EACH (at, &registry->models) {
        const mu_placed *placed = MU_OWNER(at, mu_placed, link);
        if (mu_failed(mu_identity_check_model(viewer, mu_placed_name(placed))))
            continue;
        MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
        MU_TRY(mu_portray(placed, MU_DETAIL_NONE, &model));
        MU_TRY(mu_messages_add(out, &model->base));
    }
    return MU_OK;
}
