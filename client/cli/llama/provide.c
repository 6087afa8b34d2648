#include "client/cli/llama/provide.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "client/cli/progress.h"
#include "rpc/control.h"
#include "services.h"

#define PAUSE (100 * MU_MILLISECOND)

/* Each step below fails with this code if time may mend it. */
#define NOT_YET MU_ABORTED

static mu_status differs(const mu_view *view, const mu_pb_model *model, const char *what) {
    return MU_ERROR(MU_FAILED_PRECONDITION,
                    "this GGUF differs from the cluster's '%s': its experts have the fingerprint "
                    "%.8s, and those %.8s. Use the same file, or a stripped copy of it, or "
                    "name the right one with %s",
                    model->name, view->fingerprint, model->manifest->fingerprint, what);
}

static bool is_same(const mu_view *view, const mu_pb_model *model) {
    return model->manifest && mu_text_equal(model->manifest->fingerprint, view->fingerprint);
}

static bool is_better(const mu_pb_model *model, const mu_pb_model *other) {
    return model->missing != other->missing ? model->missing < other->missing
                                            : model->replicas > other->replicas;
}

/* Leaves `*out` alone if there is none. */
static mu_status find_loaded(mu_connection *connection, const mu_view *view, const char *name,
                             mu_pb_model **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_models_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_models_wait(connection->channel, &MU_PB(list_models_request),
                                               mu_connection_deadline(connection), &reply));
    const mu_pb_model *best = NULL;
    for (size_t i = 0; i < reply->n_models; i++) {
        const mu_pb_model *model = reply->models[i];
        if (!model->manifest || (name ? !mu_text_equal(model->name, name) : !is_same(view, model)))
            continue;
        if (!is_same(view, model))
            return differs(view, model, "--name");
        if (!best || is_better(model, best))
            best = model;
    }
    return best ? MU_PB_CLONE(*out, best) : MU_OK;
}

static mu_status check_workers(mu_connection *connection, uint64_t wanted) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_status(connection, &status));
    uint64_t active = 0;
    for (size_t i = 0; i < status->n_workers; i++)
        active += status->workers[i]->state == MU_PB_WORKER_STATE_ACTIVE;
    if (active < wanted)
        return MU_ERROR(NOT_YET, "%" PRIu64 " of the %" PRIu64 " workers that it needs are active",
                        active, wanted);
    return MU_OK;
}

static bool is_absence(mu_status status) {
    return status.code == MU_NOT_FOUND || status.code == MU_PERMISSION_DENIED;
}

/* Where the file is here, or else by its name under a --model-dir. */
static mu_status plan(mu_connection *connection, const mu_view *view, const mu_provision *wish,
                      const mu_model_options *options, mu_pb_model **out) {
    const char *path = wish->experts ? wish->experts
                       : view->whole ? mu_checkpoint_path(view->whole)
                                     : view->stripped.source;
    mu_status status = mu_connection_load_model(connection, path, options, true, out);
    if (is_absence(status) && !wish->experts && view->whole)
        status = mu_connection_load_model(connection, mu_path_base(path), options, true, out);
    if (status.code == MU_RESOURCE_EXHAUSTED || status.code == MU_FAILED_PRECONDITION)
        return mu_status_with_code(NOT_YET, status);
    if (is_absence(status))
        return mu_within(status, "the cluster needs the whole GGUF under a --model-dir, which "
                                 "--experts names, and an admin to load it");
    MU_TRY(status);
    return is_same(view, *out) ? MU_OK : differs(view, *out, "--experts");
}

static mu_status load(mu_connection *connection, const mu_view *view, const mu_provision *wish,
                      mu_pb_model **out) {
    mu_model_options options = {.name = wish->name, .replicas = (uint32_t)wish->replicas};
    MU_SCOPED(mu_pb_drop) mu_pb_model *planned = NULL;
    MU_TRY(mu_within(check_workers(connection, MU_MAX(wish->workers, wish->replicas)),
                     "the model is not loaded"));
    MU_TRY(plan(connection, view, wish, &options, &planned));
    MU_SCOPED(mu_progress_end) mu_progress_line line = mu_progress_begin("Loading");
    options.progress = mu_progress_show;
    options.context = &line;
    return mu_connection_load_model(connection, planned->path, &options, false, out);
}

static mu_status try_once(mu_connection *connection, const mu_view *view, const mu_provision *wish,
                          bool *loading, mu_pb_model **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    MU_TRY(find_loaded(connection, view, wish->name, &model));
    if (!model)
        MU_TRY(load(connection, view, wish, &model));
    if (model->replicas < wish->replicas)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "the model '%s' is loaded with %u replicas; unload it to have %" PRIu64,
                        model->name, model->replicas, wish->replicas);
    /* The coordinator bounds a load itself, however long it takes. */
    if ((*loading = model->state == MU_PB_MODEL_STATE_LOADING))
        return MU_ERROR(NOT_YET, "'%s' is loading", model->name);
    if (model->missing > 0 || model->recovering)
        return MU_ERROR(NOT_YET, "some experts of '%s' are on no live worker", model->name);
    *out = MU_TAKE(model);
    return MU_OK;
}

mu_status mu_provide_model(mu_connection *connection, const mu_view *view, const mu_provision *wish,
                           mu_pb_model **out) {
    mu_time deadline = mu_now() + mu_span_of(wish->timeout);
    for (mu_status told = MU_OK;;) {
        bool loading = false;
        mu_status status = try_once(connection, view, wish, &loading, out);
        if (status.code != NOT_YET)
            return status;
        if (!loading && mu_now() >= deadline)
            return MU_ERROR(MU_FAILED_PRECONDITION,
                            "after %g s, %s; see 'muster status', or give a longer --timeout",
                            wish->timeout, status.message);
        if (!mu_text_equal(status.message, told.message))
            fprintf(stderr, "muster llama: waiting: %s\n", status.message);
        told = status;
        mu_connection_rest(connection, PAUSE);
    }
}
