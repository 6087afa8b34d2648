#include "coordinator/experts/registry.h"

#include "base/text.h"
#include "services.h"

typedef struct waiter {
    mu_list link;
    mu_request *request;
} waiter;

static mu_request *pop_waiter(mu_placed *placed) {
    mu_list *link = mu_list_pop(&placed->waiters);
    if (!link)
        return NULL;
    MU_SCOPED(mu_free_drop) waiter *first = MU_OWNER(link, waiter, link);
    return first->request;
}

static void destroy_placed(mu_placed *placed) {
    mu_list_remove(&placed->link);
    if (placed->saving)
        mu_commit_disown(placed->saving);
    mu_routes_drop(&placed->routes);
    free(placed->delivered);
    free(placed);
}

MU_DEFINE_DROP(mu_placed, destroy_placed);

static mu_status create_placed(mu_registry *registry, const mu_pb_model *model, mu_placed **out) {
    MU_SCOPED(mu_placed_drop) mu_placed *placed = NULL;
    MU_TRY(MU_NEW(placed));
    *placed = (mu_placed){.registry = registry, .serial = ++registry->last_serial};
    mu_list_init(&placed->waiters);
    MU_TRY(mu_routes_create(model, &placed->routes));
    MU_TRY(MU_NEW_ARRAY(placed->delivered, model->n_shares));
    for (size_t i = 0; i < model->n_shares; i++)
        placed->routes->model->shares[i]->live = false;
    mu_list_append(&registry->models, &placed->link);
    *out = MU_TAKE(placed);
    return MU_OK;
}

mu_status mu_registry_open(mu_store *store, mu_log log, mu_registry **out) {
    MU_SCOPED(mu_registry_drop) mu_registry *registry = NULL;
    MU_TRY(MU_NEW(registry));
    *registry = (mu_registry){.store = store, .log = log};
    mu_list_init(&registry->models);
    for (size_t i = 0; i < mu_store_count(store, MU_TABLE_MODELS); i++) {
        const mu_pb_model *model = mu_store_at(store, MU_TABLE_MODELS, i);
        mu_placed *placed = NULL;
        MU_TRY(mu_within(create_placed(registry, model, &placed), "the stored model '%s'",
                         model->name));
        placed->routes->model->state = MU_PB_MODEL_STATE_DEGRADED;
    }
    *out = MU_TAKE(registry);
    return MU_OK;
}

void mu_registry_close(mu_registry *registry) {
    registry->changed = NULL;
    MU_LIST_EACH (at, &registry->models)
        mu_registry_remove(MU_OWNER(at, mu_placed, link),
                           MU_ERROR(MU_UNAVAILABLE, "the coordinator is shutting down"));
    free(registry);
}

mu_placed *mu_registry_named(const mu_registry *registry, const char *name) {
    MU_LIST_EACH (at, &registry->models)
        if (mu_text_equal(MU_OWNER(at, mu_placed, link)->routes->model->name, name))
            return MU_OWNER(at, mu_placed, link);
    return NULL;
}

mu_status mu_registry_resolve(const mu_registry *registry, const mu_identity *caller,
                              const char *name, mu_placed **out) {
    const mu_list *all = &registry->models;
    name = mu_identity_choose_model(caller, name);
    MU_TRY(mu_identity_check_model(caller, name));
    if (!*name && mu_list_is_empty(all))
        return MU_ERROR(MU_NOT_FOUND, "no model is loaded; see 'muster model load'");
    if (!*name && all->next != all->previous)
        return MU_ERROR(MU_INVALID_ARGUMENT, "several models are loaded: name one");
    *out = *name ? mu_registry_named(registry, name) : MU_OWNER(all->next, mu_placed, link);
    if (!*out)
        return MU_ERROR(MU_NOT_FOUND, "no model '%.200s' is loaded; see 'muster model list'", name);
    return MU_OK;
}

static void announce_change(const mu_registry *registry) {
    if (registry->changed)
        registry->changed(registry->changed_context);
}

mu_status mu_registry_begin(mu_registry *registry, const mu_pb_model *model, mu_request *request) {
    MU_SCOPED(mu_placed_drop) mu_placed *placed = NULL;
    MU_TRY(create_placed(registry, model, &placed));
    MU_TRY(mu_placed_await(placed, request));
    placed = NULL;
    mu_log_write(&registry->log, MU_LOG_INFO, "loading '%s', %s, on %zu workers", model->name,
                 mu_format_bytes(model->bytes).text, model->n_shares);
    announce_change(registry);
    return MU_OK;
}

void mu_registry_remove(mu_placed *placed, mu_status reason) {
    const mu_registry *registry = placed->registry;
    for (mu_request *request; (request = pop_waiter(placed));)
        mu_request_fail(request, reason);
    destroy_placed(placed);
    announce_change(registry);
}

void mu_registry_abort(mu_placed *placed, mu_status reason) {
    const mu_registry *registry = placed->registry;
    const char *name = placed->routes->model->name;
    mu_log_write(&registry->log, MU_LOG_WARNING, "cannot load '%s': %s", name, reason.message);
    if (placed->saving &&
        mu_failed(mu_store_write(registry->store, &(mu_change){MU_TABLE_MODELS, name, NULL}, 1,
                                 NULL, NULL, NULL)))
        mu_log_write(&registry->log, MU_LOG_WARNING, "'%s' will be back after a restart", name);
    mu_registry_remove(placed, reason);
}

bool mu_placed_find_share(const mu_placed *placed, const char *worker_id, size_t *out) {
    const mu_pb_model *model = placed->routes->model;
    for (*out = 0; *out < model->n_shares; ++*out)
        if (mu_text_equal(model->shares[*out]->worker_id, worker_id))
            return true;
    return false;
}

uint64_t mu_registry_bytes_on(const mu_registry *registry, const char *worker_id) {
    uint64_t bytes = 0;
    MU_LIST_EACH (at, &registry->models) {
        const mu_placed *placed = MU_OWNER(at, mu_placed, link);
        size_t share = 0;
        if (mu_placed_find_share(placed, worker_id, &share))
            bytes += placed->routes->model->shares[share]->bytes;
    }
    return bytes;
}

static mu_status add_summary(const mu_pb_model *model, mu_messages *out) {
    MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
    for (size_t i = 0; i < model->n_shares; i++) {
        mu_pb_share share = *model->shares[i];
        share.n_assignments = 0;
        MU_TRY(mu_messages_add(&shares, &share.base));
    }
    mu_pb_model summary = *model;
    summary.shares = shares.items;
    return mu_messages_add(out, &summary.base);
}

mu_status mu_registry_describe(const mu_registry *registry, const mu_identity *viewer,
                               mu_messages *out) {
    MU_LIST_EACH (at, &registry->models) {
        const mu_pb_model *model = MU_OWNER(at, mu_placed, link)->routes->model;
        if (!mu_failed(mu_identity_check_model(viewer, model->name)))
            MU_TRY(add_summary(model, out));
    }
    return MU_OK;
}

static mu_pb_load_model_progress progress_of(const mu_placed *placed) {
    mu_pb_model *model = placed->routes->model;
    mu_pb_load_model_progress progress = MU_PB(load_model_progress, .total_bytes = model->bytes);
    if (!mu_placed_is_loading(placed)) {
        progress.loaded_bytes = model->bytes;
        progress.model = model;
        return progress;
    }
    for (size_t i = 0; i < model->n_shares; i++) {
        const mu_pb_share *share = model->shares[i];
        for (size_t j = 0; j < placed->delivered[i]; j++)
            progress.loaded_bytes +=
                share->bytes / share->expert_count * share->assignments[j]->n_experts;
    }
    return progress;
}

static void stop_waiting(void *context, mu_request *request) {
    MU_SCOPED(mu_free_drop) waiter *gone = context;
    mu_list_remove(&gone->link);
    mu_request_fail(request, MU_ERROR(MU_CANCELLED, "the caller has left"));
}

mu_status mu_placed_await(mu_placed *placed, mu_request *request) {
    mu_pb_load_model_progress progress = progress_of(placed);
    if (progress.model) {
        mu_rpc_coordinator_load_model_reply(request, &progress);
        return MU_OK;
    }
    waiter *added = NULL;
    MU_TRY(MU_NEW(added));
    added->request = request;
    mu_list_append(&placed->waiters, &added->link);
    mu_request_watch(request, stop_waiting, added);
    mu_rpc_coordinator_load_model_report(request, &progress);
    return MU_OK;
}

static bool is_whole(const mu_pb_model *model) {
    for (size_t i = 0; i < model->n_shares; i++)
        if (!model->shares[i]->live)
            return false;
    return true;
}

static void on_saved(void *context, mu_status outcome) {
    mu_placed *placed = context;
    mu_pb_model *model = placed->routes->model;
    placed->saving = NULL;
    if (mu_failed(outcome)) {
        mu_registry_abort(placed, outcome);
        return;
    }
    model->state = is_whole(model) ? MU_PB_MODEL_STATE_READY : MU_PB_MODEL_STATE_DEGRADED;
    mu_log_write(&placed->registry->log, MU_LOG_INFO, "'%s' is loaded", model->name);
    mu_pb_load_model_progress progress = progress_of(placed);
    for (mu_request *request; (request = pop_waiter(placed));)
        mu_rpc_coordinator_load_model_reply(request, &progress);
}

void mu_placed_review(mu_placed *placed) {
    mu_pb_model *model = placed->routes->model;
    model->version++;
    if (!mu_placed_is_loading(placed)) {
        model->state = is_whole(model) ? MU_PB_MODEL_STATE_READY : MU_PB_MODEL_STATE_DEGRADED;
        return;
    }
    mu_pb_load_model_progress progress = progress_of(placed);
    MU_LIST_EACH (at, &placed->waiters)
        mu_rpc_coordinator_load_model_report(MU_OWNER(at, waiter, link)->request, &progress);
    if (!is_whole(model) || placed->saving)
        return;
    mu_status status =
        mu_store_write(placed->registry->store, &(mu_change){MU_TABLE_MODELS, model->name, model},
                       1, on_saved, placed, &placed->saving);
    if (mu_failed(status))
        mu_registry_abort(placed, status);
}
