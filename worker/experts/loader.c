#include "worker/experts/loader.h"

#include <stdatomic.h>

#include "base/text.h"
#include "client/exec_rules.h"
#include "kernels/pool.h"
#include "rpc/runner.h"
#include "services.h"
#include "tensor/catalog.h"

struct mu_loader {
    mu_loader_options options;
    mu_runner *runner;
    mu_pool *pool;
};

typedef struct load {
    mu_chore chore;
    const mu_loader *loader;
    mu_request *request;
    const mu_pb_load_request *message;
    mu_pb_held_model *result;
    mu_time took;
} load;

/* The experts that a load has still to read. */
typedef struct reading {
    const load *load;
    const mu_checkpoint *checkpoint;
    mu_shelved_expert *experts;
    size_t count, capacity;
    atomic_bool failed;
    mu_status failure; /* written by whoever sets `failed` */
} reading;

static void reading_clear(reading *wanted) {
    for (size_t i = 0; i < wanted->count; i++)
        mu_expert_drop(&wanted->experts[i].expert);
    free(wanted->experts);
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
    MU_TRY(mu_catalog_open(options->model_dirs, &query, &checkpoint));
    const char *name = *message->model ? message->model : mu_checkpoint_name(checkpoint);
    MU_TRY(mu_name_check(name));
    if (!mu_failed(mu_shelf_find(options->shelf, name, out)))
        return check_same(*out, mu_checkpoint_manifest(checkpoint)->fingerprint);
    MU_TRY(mu_holding_create(options->shelf, name, checkpoint, out));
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
            const mu_expert *held = NULL;
            if (*seen || !mu_failed(mu_holding_pick(holding, layer, &index, 1, &held)))
                continue;
            *seen = true;
            MU_TRY(MU_RESERVE(out->experts, out->capacity, out->count + 1));
            out->experts[out->count++] = (mu_shelved_expert){.layer = layer, .index = index};
        }
    }
    return MU_OK;
}

static mu_status check_fit(const mu_loader_options *options, const reading *wanted) {
    uint64_t needed = mu_shelved_bytes(mu_checkpoint_manifest(wanted->checkpoint), wanted->experts,
                                       wanted->count);
    uint64_t left = options->memory - mu_shelf_bytes(options->shelf);
    if (needed > left)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the experts do not fit: %zu of them need %s, and this worker has %s left "
                        "of its %s (--memory)",
                        wanted->count, mu_format_bytes(needed).text, mu_format_bytes(left).text,
                        mu_format_bytes(options->memory).text);
    return MU_OK;
}

typedef struct source {
    const reading *reading;
    const mu_shelved_expert *expert;
} source;

static mu_status read_rows(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                           void *out) {
    const source *from = context;
    if (mu_request_is_abandoned(from->reading->load->request))
        return MU_ERROR(MU_CANCELLED, "the load was called off");
    return mu_checkpoint_read(from->reading->checkpoint, from->expert->layer, from->expert->index,
                              part, first_row, row_count, out);
}

static void read_expert(void *context, size_t index, uint32_t thread) {
    (void)thread;
    reading *wanted = context;
    if (atomic_load(&wanted->failed))
        return;
    mu_shelved_expert *expert = &wanted->experts[index];
    mu_expert_shape shape =
        mu_layer_shape(mu_checkpoint_manifest(wanted->checkpoint), expert->layer);
    mu_expert_source from = {read_rows, &(source){wanted, expert},
                             mu_checkpoint_strip_rows(wanted->checkpoint, expert->layer)};
    mu_status status =
        mu_expert_create(wanted->load->loader->options.compute, &shape, from, &expert->expert);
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
    reading wanted = {.load = task, .checkpoint = mu_holding_checkpoint(holding)};
    MU_TRY(list_missing(holding, task->message, &wanted));
    MU_TRY(check_fit(options, &wanted));
    mu_pool_run(task->loader->pool, wanted.count, read_expert, &wanted);
    MU_TRY(wanted.failure);
    mu_holding_add(holding, wanted.experts, wanted.count, is_from_coordinator(task->request));
    task->took = mu_now() - started;
    return mu_holding_describe(holding, &task->result);
}

static void finish_load(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) load *task = MU_OWNER(chore, load, chore);
    MU_SCOPED(mu_pb_drop) mu_pb_held_model *held = task->result;
    const mu_log *log = &task->loader->options.log;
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
    const mu_loader *loader = context;
    load *task = NULL;
    MU_TRY(MU_NEW(task));
    *task = (load){.chore = {.work = run_load, .done = finish_load},
                   .loader = loader,
                   .request = request,
                   .message = message};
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

mu_status mu_loader_create(mu_engine *engine, mu_server *server, const mu_loader_options *options,
                           mu_loader **out) {
    MU_SCOPED(mu_loader_drop) mu_loader *loader = NULL;
    MU_TRY(MU_NEW(loader));
    loader->options = *options;
    MU_TRY(mu_pool_create(options->threads, &loader->pool));
    MU_TRY(mu_runner_create(engine, "muster-load", &loader->runner));
    mu_rpc_worker_load_serve(server, serve_load, loader);
    mu_rpc_worker_unload_serve(server, serve_unload, loader);
    *out = MU_TAKE(loader);
    return MU_OK;
}

void mu_loader_destroy(mu_loader *loader) {
    mu_runner_drop(&loader->runner);
    mu_pool_drop(&loader->pool);
    free(loader);
}
