#include "worker/experts/loader.h"

#include <stdatomic.h>

#include "base/text.h"
#include "client/exec_rules.h"
#include "client/manifest_message.h"
#include "kernels/pool.h"
#include "rpc/runner.h"
#include "services.h"
#include "tensor/catalog.h"
#include "worker/experts/supply.h"

struct mu_loader {
    mu_loader_options options;
    mu_runner *runner;
    mu_pool *pool;
    _Atomic uint64_t fetched_bytes;
};

typedef struct load {
    mu_chore chore;
    mu_loader *loader;
    mu_request *request;
    const mu_pb_load_request *message;
    mu_credentials credentials; /* a copy, as the engine's thread renews the certificate */
    mu_pb_held_model *result;
    mu_time took;
} load;

/* The experts that a load has still to read. */
typedef struct reading {
    mu_supply supply;
    mu_fetcher **fetchers; /* by thread */
    size_t threads;
    mu_shelved_expert *experts;
    size_t count, capacity;
    atomic_bool failed;
    mu_status failure; /* written by whoever sets `failed` */
} reading;

static void reading_clear(reading *wanted) {
    for (size_t i = 0; i < wanted->count; i++)
        mu_expert_drop(&wanted->experts[i].expert);
    for (size_t i = 0; wanted->fetchers && i < wanted->threads; i++)
        mu_fetcher_drop(&wanted->fetchers[i]);
    free(wanted->experts);
    free(wanted->fetchers);
}

static bool is_from_coordinator(const mu_request *request) {
    return mu_request_identity(request)->role == MU_PB_ROLE_COORDINATOR;
}

static mu_status check_same(const mu_holding *holding, const char *fingerprint) {
    const char *held = mu_holding_manifest(holding)->fingerprint;
    if (*fingerprint && !mu_text_equal(held, fingerprint))
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' on this worker is the checkpoint %s, not %s; unload it or "
                        "choose another name",
                        mu_holding_name(holding), held, fingerprint);
    return MU_OK;
}

/* For a worker whose search for the checkpoint ended in `cause`. A namesake with other weights is a
 * mistake that the operator should hear of, and is not fetched past. */
static mu_status hold_without_copy(const mu_loader_options *options,
                                   const mu_pb_load_request *message, mu_status cause,
                                   mu_holding **out) {
    if (message->n_sources == 0 || cause.code == MU_FAILED_PRECONDITION)
        return cause;
    mu_manifest manifest;
    MU_TRY(mu_name_check(message->model));
    MU_TRY(mu_manifest_from_message(message->manifest, &manifest));
    if (!*message->fingerprint || !mu_text_equal(manifest.fingerprint, message->fingerprint))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "a load with sources needs its manifest's fingerprint");
    mu_log_write(&options->log, MU_LOG_INFO, "fetching experts of '%s': %s", message->model,
                 options->model_dirs->count ? cause.message : "this worker has no --model-dir");
    return mu_holding_create(options->shelf, message->model, &manifest, NULL, out);
}

static mu_status find_holding(const mu_loader_options *options, const mu_pb_load_request *message,
                              mu_holding **out) {
    /* A model that arrives a layer at a time is searched for once. */
    bool may_reuse = *message->fingerprint || (!*message->path && !*message->model_type);
    if (*message->model && may_reuse &&
        !mu_failed(mu_shelf_find(options->shelf, message->model, out)))
        return check_same(*out, message->fingerprint);

    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    mu_catalog_query query = {message->path, message->fingerprint, message->model_type,
                              message->quantize};
    mu_status found = mu_catalog_open(options->model_dirs, &query, &checkpoint);
    if (mu_failed(found))
        return hold_without_copy(options, message, found, out);
    const char *name = *message->model ? message->model : mu_checkpoint_name(checkpoint);
    MU_TRY(mu_name_check(name));
    if (!mu_failed(mu_shelf_find(options->shelf, name, out)))
        return check_same(*out, mu_checkpoint_manifest(checkpoint)->fingerprint);
    MU_TRY(mu_holding_create(options->shelf, name, mu_checkpoint_manifest(checkpoint), checkpoint,
                             out));
    checkpoint = NULL;
    return MU_OK;
}

static mu_status list_missing(mu_holding *holding, const mu_pb_load_request *message,
                              reading *out) {
    const mu_manifest *manifest = mu_holding_manifest(holding);
    MU_SCOPED(mu_free_drop) bool *listed = NULL;
    MU_TRY(MU_NEW_ARRAY(listed, (size_t)manifest->layers * manifest->experts));
    for (size_t i = 0; i < message->n_assignments; i++) {
        uint32_t layer = message->assignments[i]->layer;
        MU_TRY(mu_layer_check(manifest, layer));
        for (size_t j = 0; j < message->assignments[i]->n_experts; j++) {
            uint32_t index = message->assignments[i]->experts[j];
            MU_TRY(mu_expert_check(manifest, layer, index));
            bool *seen = &listed[(size_t)layer * manifest->experts + index];
            if (*seen || mu_holding_has(holding, layer, index))
                continue;
            *seen = true;
            MU_TRY(MU_RESERVE(out->experts, out->capacity, out->count + 1));
            out->experts[out->count++] = (mu_shelved_expert){.layer = layer, .index = index};
        }
    }
    return MU_OK;
}

static mu_status check_fit(const mu_loader_options *options, const mu_holding *holding,
                           const reading *wanted) {
    uint64_t needed = 0;
    for (size_t i = 0; i < wanted->count; i++)
        needed += mu_holding_expert_bytes(holding, wanted->experts[i].layer);
    uint64_t left = options->memory - mu_shelf_bytes(options->shelf);
    if (needed > left)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the experts do not fit: %zu of them need %s, and this worker has %s left "
                        "of its %s (--memory)",
                        wanted->count, mu_format_bytes(needed).text, mu_format_bytes(left).text,
                        mu_format_bytes(options->memory).text);
    return MU_OK;
}

static void read_expert(void *context, size_t index, uint32_t thread) {
    reading *wanted = context;
    if (atomic_load(&wanted->failed))
        return;
    mu_shelved_expert *expert = &wanted->experts[index];
    mu_status status = mu_supply_expert(&wanted->supply, &wanted->fetchers[thread], expert->layer,
                                        expert->index, &expert->expert);
    if (mu_failed(status) && !atomic_exchange(&wanted->failed, true))
        wanted->failure = mu_within(status, "layer %u expert %u", expert->layer, expert->index);
}

static mu_status run_load(mu_chore *chore) {
    load *task = MU_OWNER(chore, load, chore);
    const mu_loader_options *options = &task->loader->options;
    mu_time started = mu_now();
    MU_SCOPED(mu_holding_drop) mu_holding *holding = NULL;
    MU_TRY(find_holding(options, task->message, &holding));
    MU_SCOPED(reading_clear)
    reading wanted = {
        .supply = {.order = task->request,
                   .load = task->message,
                   .manifest = mu_holding_manifest(holding),
                   .checkpoint = mu_holding_checkpoint(holding),
                   .compute = options->compute,
                   .cache = options->cache,
                   .credentials = &task->credentials,
                   .log = &options->log,
                   .fetched_bytes = &task->loader->fetched_bytes,
                   .warned = ATOMIC_FLAG_INIT},
        .threads = options->threads,
    };
    MU_TRY(MU_NEW_ARRAY(wanted.fetchers, wanted.threads));
    MU_TRY(list_missing(holding, task->message, &wanted));
    MU_TRY(check_fit(options, holding, &wanted));
    mu_pool_run(task->loader->pool, wanted.count, read_expert, &wanted);
    MU_TRY(wanted.failure);
    mu_holding_add(holding, wanted.experts, wanted.count, is_from_coordinator(task->request));
    task->took = mu_now() - started;
    return mu_holding_describe(holding, false, &task->result);
}

static void finish_load(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) load *task = MU_OWNER(chore, load, chore);
    MU_SCOPED(mu_pb_drop) mu_pb_held_model *held = task->result;
    const mu_log *log = &task->loader->options.log;
    mu_credentials_clear(&task->credentials);
    if (mu_failed(outcome)) {
        mu_log_write(log, MU_LOG_WARNING, "a load failed: %s", outcome.message);
        mu_request_fail(task->request, outcome);
        return;
    }
    mu_log_write(log, MU_LOG_DEBUG, "holding %u experts of '%s'", held->expert_count, held->name);
    mu_rpc_worker_load_reply(task->request,
                             &MU_PB(load_reply, .model = held, .seconds = mu_seconds(task->took)));
}

static mu_status serve_load(void *context, mu_request *request, const mu_pb_load_request *message) {
    mu_loader *loader = context;
    MU_SCOPED(mu_credentials_clear) mu_credentials credentials = {0};
    MU_TRY(mu_credentials_copy(loader->options.credentials, &credentials));
    load *task = NULL;
    MU_TRY(MU_NEW(task));
    *task = (load){.chore = {.work = run_load, .done = finish_load},
                   .loader = loader,
                   .request = request,
                   .message = message,
                   .credentials = credentials};
    credentials = (mu_credentials){0};
    mu_runner_submit(loader->runner, &task->chore);
    return MU_OK;
}

typedef struct unload {
    mu_chore chore;
    mu_shelf *shelf;
    mu_request *request;
    const char *name;
    uint64_t freed;
} unload;

static mu_status run_unload(mu_chore *chore) {
    unload *task = MU_OWNER(chore, unload, chore);
    task->freed = mu_shelf_remove(task->shelf, task->name, is_from_coordinator(task->request));
    return MU_OK;
}

static void finish_unload(mu_chore *chore, mu_status outcome) {
    (void)outcome;
    MU_SCOPED(mu_free_drop) unload *task = MU_OWNER(chore, unload, chore);
    mu_rpc_worker_unload_reply(task->request, &MU_PB(unload_reply, .freed_bytes = task->freed));
}

static mu_status serve_unload(void *context, mu_request *request,
                              const mu_pb_unload_request *message) {
    const mu_loader *loader = context;
    MU_TRY(mu_name_check(message->model));
    unload *task = NULL;
    MU_TRY(MU_NEW(task));
    *task = (unload){.chore = {.work = run_unload, .done = finish_unload},
                     .shelf = loader->options.shelf,
                     .request = request,
                     .name = message->model};
    mu_runner_submit(loader->runner, &task->chore);
    return MU_OK;
}

/* A Drop, or with no `drop` an Inventory. */
typedef struct stocktaking {
    mu_chore chore;
    mu_shelf *shelf;
    mu_request *request;
    const char *name;
    const mu_pb_drop_request *drop;
    mu_pb_held_model *left; /* NULL if the model is not here */
} stocktaking;

static mu_status take_stock(mu_chore *chore) {
    stocktaking *task = MU_OWNER(chore, stocktaking, chore);
    MU_SCOPED(mu_holding_drop) mu_holding *holding = NULL;
    if (mu_failed(mu_shelf_find(task->shelf, task->name, &holding)))
        return MU_OK;
    for (size_t i = 0; task->drop && i < task->drop->n_assignments; i++) {
        const mu_pb_layer_experts *going = task->drop->assignments[i];
        for (size_t j = 0; j < going->n_experts; j++) {
            MU_TRY(mu_expert_check(mu_holding_manifest(holding), going->layer, going->experts[j]));
            mu_holding_remove(holding, going->layer, going->experts[j]);
        }
    }
    return mu_holding_describe(holding, !task->drop, &task->left);
}

static void report_stock(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) stocktaking *task = MU_OWNER(chore, stocktaking, chore);
    MU_SCOPED(mu_pb_drop) mu_pb_held_model *left = task->left;
    if (mu_failed(outcome))
        mu_request_fail(task->request, outcome);
    else
        mu_request_reply(task->request, left ? left : &MU_PB(held_model));
}

static mu_status begin_stocktaking(const mu_loader *loader, mu_request *request, const char *name,
                                   const mu_pb_drop_request *drop) {
    MU_TRY(mu_name_check(name));
    stocktaking *task = NULL;
    MU_TRY(MU_NEW(task));
    *task = (stocktaking){{.work = take_stock, .done = report_stock},
                          loader->options.shelf,
                          request,
                          name,
                          drop,
                          NULL};
    mu_runner_submit(loader->runner, &task->chore);
    return MU_OK;
}

static mu_status serve_drop(void *loader, mu_request *request, const mu_pb_drop_request *message) {
    return begin_stocktaking(loader, request, message->model, message);
}

static mu_status serve_inventory(void *loader, mu_request *request,
                                 const mu_pb_inventory_request *message) {
    return begin_stocktaking(loader, request, message->model, NULL);
}

mu_status mu_loader_create(mu_engine *engine, mu_server *server, const mu_loader_options *options,
                           mu_loader **out) {
    MU_SCOPED(mu_loader_drop) mu_loader *loader = NULL;
    MU_TRY(MU_NEW(loader));
    loader->options = *options;
    MU_TRY(mu_pool_create(options->threads, &loader->pool));
    MU_TRY(mu_runner_create(engine, "muster-load", &loader->runner));
    mu_rpc_worker_load_serve(server, serve_load, loader);
    mu_rpc_worker_unload_serve(server, serve_unload, loader);
    mu_rpc_worker_drop_serve(server, serve_drop, loader);
    mu_rpc_worker_inventory_serve(server, serve_inventory, loader);
    *out = MU_TAKE(loader);
    return MU_OK;
}

void mu_loader_destroy(mu_loader *loader) {
    mu_runner_drop(&loader->runner);
    mu_pool_drop(&loader->pool);
    free(loader);
}

uint64_t mu_loader_fetched_bytes(const mu_loader *loader) {
    return loader->fetched_bytes;
}
