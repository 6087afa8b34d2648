#include "client/routes.h"

#include "base/text.h"
#include "client/exec_rules.h"
#include "client/manifest_message.h"
#include "rpc/control.h"

static uint32_t *holders_of(const mu_routes *routes, uint32_t layer, uint32_t expert) {
    size_t index = (size_t)layer * routes->manifest.experts + expert;
    return routes->holders + index * routes->model->replicas;
}

static mu_status add_holder(mu_routes *routes, uint32_t share, uint32_t layer, uint32_t expert) {
    MU_TRY(mu_expert_check(&routes->manifest, layer, expert));
    uint32_t *holders = holders_of(routes, layer, expert);
    for (uint32_t replica = 0; replica < routes->model->replicas; replica++) {
        if (!holders[replica]) {
            holders[replica] = share + 1;
            return MU_OK;
        }
    }
    return MU_ERROR(MU_DATA_LOSS, "layer %u expert %u has too many copies", layer, expert);
}

static mu_status add_share(mu_routes *routes, uint32_t index) {
    const mu_pb_share *share = routes->model->shares[index];
    for (size_t i = 0; i < share->n_assignments; i++) {
        const mu_pb_layer_experts *held = share->assignments[i];
        for (size_t j = 0; j < held->n_experts; j++)
            MU_TRY(add_holder(routes, index, held->layer, held->experts[j]));
    }
    return MU_OK;
}

mu_status mu_routes_create(const mu_pb_model *model, mu_routes **out) {
    if (model->replicas < 1 || model->replicas > MU_MAX_REPLICAS)
        return MU_ERROR(MU_DATA_LOSS, "a model cannot have %u replicas", model->replicas);
    MU_TRY(mu_name_check(model->name));
    MU_SCOPED(mu_routes_drop) mu_routes *routes = NULL;
    MU_TRY(MU_NEW(routes));
    MU_TRY(mu_manifest_from_message(model->manifest, &routes->manifest));
    MU_TRY(MU_PB_CLONE(routes->model, model));
    size_t experts = (size_t)routes->manifest.layers * routes->manifest.experts;
    MU_TRY(MU_NEW_ARRAY(routes->holders, experts * model->replicas));
    for (uint32_t share = 0; share < model->n_shares; share++)
        MU_TRY(add_share(routes, share));
    *out = MU_TAKE(routes);
    return MU_OK;
}

mu_status mu_routes_create_relayed(const mu_pb_model *model, const char *address, mu_routes **out) {
    mu_pb_share *relay = &MU_PB(share, .address = (char *)address, .live = true);
    MU_TRY(mu_routes_create(&MU_PB(model, .name = model->name, .manifest = model->manifest,
                                   .replicas = 1, .n_shares = 1, .shares = &relay),
                            out));
    for (size_t i = 0; i < (size_t)(*out)->manifest.layers * (*out)->manifest.experts; i++)
        (*out)->holders[i] = 1;
    return MU_OK;
}

void mu_routes_destroy(mu_routes *routes) {
    mu_pb_drop(&routes->model);
    free(routes->holders);
    free(routes);
}

mu_status mu_share_set_text(char **field, const char *text) {
    char *copy = NULL;
    MU_TRY(mu_text_format(&copy, "%s", text));
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = copy;
    return MU_OK;
}

bool mu_routes_find(const mu_routes *routes, uint32_t layer, uint32_t expert, uint32_t *share) {
    const uint32_t *holders = holders_of(routes, layer, expert);
    uint32_t replicas = routes->model->replicas;
    /* Neighbouring experts start at different replicas, which spreads a layer's work. */
    for (uint32_t i = 0; i < replicas; i++) {
        uint32_t holder = holders[(expert + i) % replicas];
        if (holder && routes->model->shares[holder - 1]->live) {
            *share = holder - 1;
            return true;
        }
    }
    return false;
}

mu_status mu_routes_missing(const mu_routes *routes, uint32_t layer, uint32_t expert) {
    const uint32_t *holders = holders_of(routes, layer, expert);
    char workers[256] = "";
    for (uint32_t i = 0; i < routes->model->replicas && holders[i]; i++)
        mu_text_append(workers, sizeof workers, "%s%s", i ? ", " : "",
                       routes->model->shares[holders[i] - 1]->worker_id);
    return MU_ERROR(MU_UNAVAILABLE, "layer %u expert %u: no live worker holds it (waiting for %s)",
                    layer, expert, workers);
}
