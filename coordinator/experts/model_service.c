#include "coordinator/experts/experts.h"

#include "base/text.h"
#include "coordinator/experts/planner.h"
#include "coordinator/experts/portrait.h"
#include "coordinator/experts/survey.h"
#include "services.h"

enum {
    MAX_MODELS = 256
};

/* A LoadModel request, while its checkpoint is being looked for. */
typedef struct order {
    const mu_experts *experts;
    mu_request *request;
    const mu_pb_load_model_request *wish;
    const mu_pb_inspect_reply *found;
    const char *holder; /* the worker that has it, unless the coordinator does */
} order;

static mu_status answer_with_plan(const mu_placed *placed, mu_request *request) {
    MU_SCOPED(mu_pb_drop) mu_pb_model *plan = NULL;
    MU_TRY(mu_portray(placed, MU_DETAIL_PLAN, &plan));
    mu_rpc_coordinator_load_model_reply(
        request, &MU_PB(load_model_progress, .total_bytes = plan->bytes, .model = plan));
    return MU_OK;
}

static mu_status place_model(const order *self, const char *name) {
    MU_SCOPED(mu_placed_drop) mu_placed *placed = NULL;
    mu_pb_model model =
        MU_PB(model, .name = (char *)name, .manifest = self->found->manifest,
              .path = self->found->path, .replicas = MU_MAX(self->wish->replicas, 1));
    MU_TRY(mu_placed_create(self->experts->registry, &model, &placed));
    MU_TRY(mu_plan_new_model(placed, self->experts->roster, mu_now()));
    if (self->wish->dry_run)
        return answer_with_plan(placed, self->request);
    mu_stake *holder = self->holder ? mu_ledger_find(&placed->ledger, self->holder) : NULL;
    if (holder)
        holder->has_checkpoint = true;
    placed->has_checkpoint = !self->holder;
    MU_TRY(mu_registry_begin(placed, self->request));
    placed = NULL;
    return MU_OK;
}

/* The name that was asked for; or that under which the checkpoint is loaded already; or its own,
 * made unlike another's if need be. */
static void choose_name(const order *self, char out[static MU_NAME_SIZE]) {
    enum {
        SUFFIX_DIGITS = 8,
        STEM_BYTES = MU_NAME_SIZE - SUFFIX_DIGITS - 1
    };
    const mu_registry *registry = self->experts->registry;
    const char *fingerprint = self->found->manifest->fingerprint;
    mu_text_copy(out, MU_NAME_SIZE, self->wish->name);
    MU_LIST_EACH (at, &registry->models) {
        const mu_routes *routes = MU_OWNER(at, mu_placed, link)->routes;
        if (!*out && mu_text_equal(routes->manifest.fingerprint, fingerprint))
            mu_text_copy(out, MU_NAME_SIZE, routes->model->name);
    }
    if (*out)
        return;
    mu_text_copy(out, STEM_BYTES, self->found->name);
    mu_text_clean(out);
    if (mu_registry_named(registry, out))
        mu_text_append(out, MU_NAME_SIZE, "-%.*s", SUFFIX_DIGITS, fingerprint);
}

static mu_status check_room(const mu_registry *registry) {
    size_t count = 0;
    MU_LIST_EACH (at, &registry->models)
        count++;
    if (count >= MAX_MODELS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "there are %d models already; unload one",
                        MAX_MODELS);
    return MU_OK;
}

static mu_status load_found(const order *self) {
    if (!self->found->manifest)
        return MU_ERROR(MU_DATA_LOSS, "worker %s sent no manifest", self->holder);
    char name[MU_NAME_SIZE];
    choose_name(self, name);
    mu_placed *placed = mu_registry_named(self->experts->registry, name);
    if (!placed) {
        MU_TRY(check_room(self->experts->registry));
        return place_model(self, name);
    }
    const mu_pb_model *loaded = placed->routes->model;
    const char *fingerprint = self->found->manifest->fingerprint;
    if (!mu_text_equal(loaded->manifest->fingerprint, fingerprint))
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' is the checkpoint %s, and this one is %s; unload it or "
                        "choose another name",
                        name, loaded->manifest->fingerprint, fingerprint);
    if (self->wish->replicas > loaded->replicas)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' is loaded with %u replicas; unload it to have %u", name,
                        loaded->replicas, self->wish->replicas);
    return self->wish->dry_run ? answer_with_plan(placed, self->request)
                               : mu_placed_await(placed, self->request);
}

static void on_found(void *context, mu_status status, const mu_pb_inspect_reply *found,
                     const char *worker_id) {
    MU_SCOPED(mu_free_drop) order *self = context;
    self->found = found;
    self->holder = worker_id;
    if (mu_failed(status) || mu_failed(status = load_found(self)))
        mu_request_fail(self->request, status);
}

static mu_status load_model(void *context, mu_request *request,
                            const mu_pb_load_model_request *wish) {
    if (!*wish->path)
        return MU_ERROR(MU_INVALID_ARGUMENT, "say which checkpoint to load, by its path");
    if (*wish->name)
        MU_TRY(mu_name_check(wish->name));
    if (wish->replicas > MU_MAX_REPLICAS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a model may have %d replicas, not %u",
                        MU_MAX_REPLICAS, wish->replicas);
    MU_SCOPED(mu_free_drop) order *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (order){.experts = context, .request = request, .wish = wish};
    MU_TRY(mu_find_checkpoint(
        context, MU_PB(inspect_request, .path = wish->path, .quantize = wish->quantize), on_found,
        self));
    self = NULL;
    return MU_OK;
}

static mu_status unload_model(void *context, mu_request *request,
                              const mu_pb_unload_model_request *message) {
    mu_registry *registry = ((mu_experts *)context)->registry;
    mu_placed *placed = NULL;
    MU_TRY(mu_name_check(message->name));
    MU_TRY(mu_registry_resolve(registry, mu_request_identity(request), message->name, &placed));
    MU_TRY(mu_store_write_and_reply(registry->store,
                                    &(mu_change){MU_TABLE_MODELS, message->name, NULL}, 1, request,
                                    &MU_PB(unload_model_reply).base));
    mu_log_write(&registry->log, MU_LOG_INFO, "unloading '%s'", message->name);
    mu_registry_remove(placed, MU_ERROR(MU_ABORTED, "the model was unloaded while it was loading"));
    return MU_OK;
}

static mu_status get_model(void *context, mu_request *request,
                           const mu_pb_get_model_request *message) {
    mu_placed *placed = NULL;
    MU_TRY(mu_registry_resolve(((mu_experts *)context)->registry, mu_request_identity(request),
                               message->name, &placed));
    for (size_t i = 0; i < message->n_timings; i++)
        mu_routes_note(placed->routes, message->timings[i]);
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    uint64_t version = placed->routes->model->version;
    if (message->known_version != version)
        MU_TRY(mu_portray(placed, MU_DETAIL_ROUTES, &model));
    mu_rpc_coordinator_get_model_reply(request, model ? model : &MU_PB(model, .version = version));
    return MU_OK;
}

static mu_status list_models(void *context, mu_request *request,
                             const mu_pb_list_models_request *message) {
    (void)message;
    MU_SCOPED(mu_messages_clear) mu_messages models = {0};
    MU_TRY(
        mu_portray_all(((mu_experts *)context)->registry, mu_request_identity(request), &models));
    mu_rpc_coordinator_list_models_reply(
        request, &MU_PB(list_models_reply, .n_models = models.count, .models = models.items));
    return MU_OK;
}

void mu_models_serve(mu_server *server, mu_experts *experts) {
    mu_list_init(&experts->searches);
    mu_rpc_coordinator_load_model_serve(server, load_model, experts);
    mu_rpc_coordinator_unload_model_serve(server, unload_model, experts);
    mu_rpc_coordinator_get_model_serve(server, get_model, experts);
    mu_rpc_coordinator_list_models_serve(server, list_models, experts);
}
