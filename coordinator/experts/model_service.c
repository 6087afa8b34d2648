#include "coordinator/experts/experts.h"

#include "base/path.h"
#include "base/text.h"
#include "client/manifest_message.h"
#include "coordinator/experts/placement.h"
#include "kernels/compute.h"
#include "services.h"
#include "tensor/catalog.h"

enum {
    MAX_MODELS = 256
};

/* A LoadModel request, while its checkpoint is being read. */
typedef struct survey {
    mu_chore chore;
    const mu_experts *experts;
    mu_request *request;
    const mu_pb_load_model_request *wish;
    mu_checkpoint *checkpoint;
} survey;

static mu_status list_candidates(const mu_experts *experts, const char *model_type,
                                 mu_candidate **out, size_t *count) {
    size_t capacity = 0;
    MU_LIST_EACH (at, &experts->roster->entries) {
        const mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        const mu_pb_hello_request *hello = worker->hello;
        if (mu_presence_state(&worker->presence) != MU_PB_WORKER_STATE_ACTIVE ||
            !mu_strings_contain(hello->model_types, hello->n_model_types, model_type))
            continue;
        uint64_t memory = hello->hardware->memory_bytes;
        uint64_t taken = mu_registry_bytes_on(experts->registry, worker->id);
        MU_TRY(MU_RESERVE(*out, capacity, *count + 1));
        (*out)[(*count)++] = (mu_candidate){worker->id, hello->address, hello->hardware->cores,
                                            memory - MU_MIN(taken, memory)};
    }
    if (*count == 0)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "no active worker computes %s models; see 'muster status'", model_type);
    return MU_OK;
}

static mu_status place_model(const survey *found, const char *name) {
    const mu_manifest *manifest = mu_checkpoint_manifest(found->checkpoint);
    uint32_t replicas = MU_MAX(found->wish->replicas, 1);
    MU_SCOPED(mu_free_drop) mu_candidate *candidates = NULL;
    MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
    MU_SCOPED(mu_pb_drop) mu_pb_manifest *description = NULL;
    size_t count = 0;
    MU_TRY(list_candidates(found->experts, manifest->model_type, &candidates, &count));
    uint64_t expert_bytes[MU_MAX_LAYERS] = {0};
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        if (manifest->sparse[layer])
            expert_bytes[layer] = mu_layer_expert_bytes(manifest, layer);
    MU_TRY(mu_place(manifest, expert_bytes, replicas, candidates, count, &shares));
    MU_TRY(mu_manifest_to_message(manifest, &description));

    mu_path shown;
    MU_SET_TEXT(shown.text, mu_checkpoint_path(found->checkpoint));
    mu_text_clean(shown.text);
    mu_pb_model model = MU_PB(model, .name = (char *)name, .state = MU_PB_MODEL_STATE_LOADING,
                              .manifest = description, .path = shown.text, .replicas = replicas,
                              .n_shares = shares.count, .shares = shares.items);
    for (size_t i = 0; i < model.n_shares; i++)
        model.bytes += model.shares[i]->bytes;
    return mu_registry_begin(found->experts->registry, &model, found->request);
}

/* The name that was asked for; or that under which the checkpoint is loaded already; or its own,
 * made unlike another's if need be. */
static void choose_name(const survey *found, char out[static MU_NAME_SIZE]) {
    enum {
        SUFFIX_DIGITS = 8,
        STEM_BYTES = MU_NAME_SIZE - SUFFIX_DIGITS - 1
    };
    const mu_registry *registry = found->experts->registry;
    const char *fingerprint = mu_checkpoint_manifest(found->checkpoint)->fingerprint;
    mu_text_copy(out, MU_NAME_SIZE, found->wish->name);
    MU_LIST_EACH (at, &registry->models) {
        const mu_routes *routes = MU_OWNER(at, mu_placed, link)->routes;
        if (!*out && mu_text_equal(routes->manifest.fingerprint, fingerprint))
            mu_text_copy(out, MU_NAME_SIZE, routes->model->name);
    }
    if (*out)
        return;
    mu_text_copy(out, STEM_BYTES, mu_checkpoint_name(found->checkpoint));
    mu_text_clean(out);
    if (mu_registry_named(registry, out))
        mu_text_append(out, MU_NAME_SIZE, "-%.*s", SUFFIX_DIGITS, fingerprint);
}

static mu_status check_room(const mu_registry *registry) {
    size_t count = 0;
    MU_LIST_EACH (at, &registry->models)
        count++;
    if (count >= MAX_MODELS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a cluster holds at most %d models", MAX_MODELS);
    return MU_OK;
}

static mu_status load_surveyed(const survey *found) {
    char name[MU_NAME_SIZE];
    choose_name(found, name);
    mu_placed *placed = mu_registry_named(found->experts->registry, name);
    if (!placed) {
        MU_TRY(check_room(found->experts->registry));
        return place_model(found, name);
    }
    const mu_pb_model *loaded = placed->routes->model;
    const char *fingerprint = mu_checkpoint_manifest(found->checkpoint)->fingerprint;
    if (!mu_text_equal(loaded->manifest->fingerprint, fingerprint))
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' is the checkpoint %s, and this one is %s; unload it or "
                        "choose another name",
                        name, loaded->manifest->fingerprint, fingerprint);
    if (found->wish->replicas > loaded->replicas)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' is loaded with %u replicas; unload it to have %u", name,
                        loaded->replicas, found->wish->replicas);
    for (size_t i = 0; loaded->replicas == 1 && i < loaded->n_shares; i++)
        if (!mu_roster_find(found->experts->roster, loaded->shares[i]->worker_id))
            return MU_ERROR(MU_FAILED_PRECONDITION,
                            "the model '%s' has experts on worker %s, which was removed; unload it "
                            "and load it again",
                            name, loaded->shares[i]->worker_id);
    return mu_placed_await(placed, found->request);
}

static mu_status open_checkpoint(mu_chore *chore) {
    survey *found = MU_OWNER(chore, survey, chore);
    return mu_catalog_open(
        found->experts->model_dirs,
        &(mu_catalog_query){.path = found->wish->path, .quantize = found->wish->quantize},
        &found->checkpoint);
}

static void on_surveyed(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) survey *found = MU_OWNER(chore, survey, chore);
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = found->checkpoint;
    outcome = checkpoint ? load_surveyed(found) : mu_within(outcome, "on the coordinator");
    if (mu_failed(outcome))
        mu_request_fail(found->request, outcome);
}

static mu_status load_model(void *context, mu_request *request,
                            const mu_pb_load_model_request *wish) {
    const mu_experts *experts = context;
    if (!*wish->path)
        return MU_ERROR(MU_INVALID_ARGUMENT, "say which checkpoint to load, by its path");
    if (*wish->name)
        MU_TRY(mu_name_check(wish->name));
    if (wish->replicas > MU_MAX_REPLICAS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a model may have %d replicas, not %u",
                        MU_MAX_REPLICAS, wish->replicas);
    survey *found = NULL;
    MU_TRY(MU_NEW(found));
    *found = (survey){.chore = {.work = open_checkpoint, .done = on_surveyed},
                      .experts = experts,
                      .request = request,
                      .wish = wish};
    mu_runner_submit(experts->disk, &found->chore);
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
    mu_rpc_coordinator_get_model_reply(request, placed->routes->model);
    return MU_OK;
}

static mu_status list_models(void *context, mu_request *request,
                             const mu_pb_list_models_request *message) {
    (void)message;
    MU_SCOPED(mu_messages_clear) mu_messages models = {0};
    MU_TRY(mu_registry_describe(((mu_experts *)context)->registry, mu_request_identity(request),
                                &models));
    mu_rpc_coordinator_list_models_reply(
        request, &MU_PB(list_models_reply, .n_models = models.count, .models = models.items));
    return MU_OK;
}

void mu_models_serve(mu_server *server, mu_experts *experts) {
    mu_rpc_coordinator_load_model_serve(server, load_model, experts);
    mu_rpc_coordinator_unload_model_serve(server, unload_model, experts);
    mu_rpc_coordinator_get_model_serve(server, get_model, experts);
    mu_rpc_coordinator_list_models_serve(server, list_models, experts);
}
