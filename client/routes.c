#include "client/routes.h"

#include <string.h>

#include "base/text.h"
#include "client/exec_rules.h"
#include "client/manifest_message.h"

static size_t place_of(const mu_manifest *manifest, uint32_t layer, uint32_t expert) {
    return (size_t)layer * manifest->experts + expert;
}

/* Moves each expert's cursor on by one for each of its holders, and puts those in `holders` unless
 * that is NULL. */
static mu_status walk_shares(const mu_manifest *manifest, const mu_pb_model *model,
                             uint32_t *cursors, uint32_t *holders) {
    for (uint32_t share = 0; share < model->n_shares; share++) {
        const char *id = model->shares[share]->worker_id;
        if (id && strlen(id) >= MU_ID_SIZE)
            return MU_ERROR(MU_DATA_LOSS, "a worker's id is too long");
        for (size_t i = 0; i < model->shares[share]->n_assignments; i++) {
            const mu_pb_layer_experts *held = model->shares[share]->assignments[i];
            for (size_t j = 0; j < held->n_experts; j++) {
                MU_TRY(mu_expert_check(manifest, held->layer, held->experts[j]));
                uint32_t at = cursors[place_of(manifest, held->layer, held->experts[j])]++;
                if (holders)
                    holders[at] = share;
            }
        }
    }
    return MU_OK;
}

mu_status mu_routes_update(mu_routes *routes, const mu_pb_model *model) {
    const char *fingerprint = model->manifest ? model->manifest->fingerprint : "";
    if (!mu_text_equal(fingerprint, routes->manifest.fingerprint))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the model '%s' is now the checkpoint %.40s, not %s", model->name,
                        fingerprint, routes->manifest.fingerprint);
    size_t places = place_of(&routes->manifest, routes->manifest.layers, 0);
    MU_SCOPED(mu_free_drop) uint32_t *starts = NULL;
    MU_SCOPED(mu_free_drop) uint32_t *holders = NULL;
    mu_pb_model *copy = NULL;
    /* Counted two places on, the sums are one place on, and the second walk moves them home. */
    MU_TRY(MU_NEW_ARRAY(starts, places + 2));
    MU_TRY(walk_shares(&routes->manifest, model, starts + 2, NULL));
    for (size_t i = 2; i < places + 2; i++)
        starts[i] += starts[i - 1];
    MU_TRY(MU_NEW_ARRAY(holders, starts[places + 1]));
    MU_TRY(walk_shares(&routes->manifest, model, starts + 1, holders));
    MU_TRY(MU_PB_CLONE(copy, model));
    mu_pb_drop(&routes->model);
    free(routes->starts);
    free(routes->holders);
    routes->model = copy;
    routes->starts = MU_TAKE(starts);
    routes->holders = MU_TAKE(holders);
    return MU_OK;
}

static void size_experts(mu_routes *routes) {
    for (uint32_t layer = 0; layer < routes->manifest.layers; layer++) {
        mu_expert_shape shape = mu_layer_shape(&routes->manifest, layer);
        if (routes->manifest.sparse[layer])
            routes->expert_bytes[layer] = mu_expert_stored_bytes(&shape);
    }
}

mu_status mu_routes_create(const mu_pb_model *model, mu_routes **out) {
    MU_TRY(mu_name_check(model->name));
    MU_SCOPED(mu_routes_drop) mu_routes *routes = NULL;
    MU_TRY(MU_NEW(routes));
    routes->owners = 1;
    MU_TRY(mu_manifest_from_message(model->manifest, &routes->manifest));
    size_experts(routes);
    MU_TRY(mu_routes_update(routes, model));
    *out = MU_TAKE(routes);
    return MU_OK;
}

mu_status mu_routes_create_relayed(const mu_pb_model *model, const char *address, mu_routes **out) {
    mu_pb_share *relay = &MU_PB(share, .address = (char *)address);
    MU_TRY(mu_routes_create(&MU_PB(model, .name = model->name, .manifest = model->manifest,
                                   .n_shares = 1, .shares = &relay),
                            out));
    (*out)->relayed = true;
    return MU_OK;
}

mu_routes *mu_routes_share(mu_routes *routes) {
    routes->owners++;
    return routes;
}

void mu_routes_release(mu_routes *routes) {
    if (--routes->owners > 0)
        return;
    mu_pb_drop(&routes->model);
    mu_messages_clear(&routes->timings);
    free(routes->holders);
    free(routes->starts);
    free(routes);
}

mu_holders mu_routes_holders(const mu_routes *routes, uint32_t layer, uint32_t expert) {
    static const uint32_t relay = 0;
    const uint32_t *start = &routes->starts[place_of(&routes->manifest, layer, expert)];
    return routes->relayed ? (mu_holders){&relay, 1}
                           : (mu_holders){routes->holders + start[0], start[1] - start[0]};
}

bool mu_share_awaits(const mu_pb_share *share, uint32_t layer, uint32_t expert) {
    for (size_t i = 0; i < share->n_awaited; i++)
        for (size_t j = 0; share->awaited[i]->layer == layer && j < share->awaited[i]->n_experts;
             j++)
            if (share->awaited[i]->experts[j] == expert)
                return true;
    return false;
}

mu_pb_timing *mu_routes_timing(const mu_routes *routes, const char *worker_id) {
    mu_pb_timing *const *timings = routes->timings.items;
    for (size_t i = 0; i < routes->timings.count; i++)
        if (mu_text_equal(timings[i]->worker_id, worker_id))
            return timings[i];
    return NULL;
}

void mu_timing_add(mu_pb_timing *sum, const mu_pb_timing *timing) {
    sum->calls += timing->calls;
    sum->network_ns += timing->network_ns;
    sum->queue_ns += timing->queue_ns;
    sum->compute_ns += timing->compute_ns;
    sum->alone_ns += timing->alone_ns;
}

void mu_routes_note(mu_routes *routes, const mu_pb_timing *timing) {
    mu_pb_timing *sum = mu_routes_timing(routes, timing->worker_id);
    if (sum) {
        mu_timing_add(sum, timing);
        return;
    }
    /* Without the memory for it, a timing is not worth a failure. */
    for (size_t i = 0; i < routes->model->n_shares; i++)
        if (mu_text_equal(routes->model->shares[i]->worker_id, timing->worker_id) &&
            !mu_failed(mu_messages_add(&routes->timings, &timing->base)))
            return;
}
