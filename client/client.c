/* libmuster's public functions for connecting, and for experts. */
#include <muster/client.h>

#include <string.h>

#include "base/lock.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/exec_rules.h"
#include "client/handles.h"
#include "services.h"

struct mu_model {
    mu_cluster *cluster;
    char name[MU_NAME_SIZE];
    mu_manifest manifest;
    bool through_coordinator;

    /* Under the cluster's lock. */
    mu_routes *routes;
    bool stale; /* a call timed out, leaving no time to fetch the table again */
};

mu_status mu_read_sized(const void *given, void *out, size_t size) {
    if (!given)
        return MU_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "set the struct's size field to its sizeof");
    memcpy(out, given, MU_MIN(given_size, size));
    return MU_OK;
}

mu_status mu_write_sized(void *out, const void *value, size_t size) {
    size_t room = *(size_t *)out;
    if (room < sizeof room)
        return MU_ERROR(MU_INVALID_ARGUMENT, "set the struct's size field to its sizeof");
    memcpy(out, value, MU_MIN(room, size));
    *(size_t *)out = room;
    return MU_OK;
}

mu_status mu_connect(const mu_connect_options *options, mu_cluster **out) {
    mu_connect_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_TRY(MU_NEW(cluster));
    pthread_mutex_init(&cluster->lock, NULL);
    mu_connection *connection = &cluster->connection;
    MU_TRY(mu_connection_open(&settings, connection));
    MU_TRY(mu_router_create(connection->engine, &connection->credentials, &cluster->router));
    mu_router_follow(cluster->router, connection->channel);
    *out = MU_TAKE(cluster);
    return MU_OK;
}

void mu_cluster_close(mu_cluster *cluster) {
    if (!cluster)
        return;
    mu_router_drop(&cluster->router);
    mu_connection_close(&cluster->connection);
    pthread_mutex_destroy(&cluster->lock);
    free(cluster);
}

static mu_status create_model(mu_cluster *cluster, const mu_pb_model *table,
                              const mu_model_options *options, mu_model **out) {
    MU_SCOPED(mu_model_drop) mu_model *model = NULL;
    MU_TRY(MU_NEW(model));
    if (options->through_coordinator)
        MU_TRY(mu_routes_create_relayed(table, mu_channel_address(cluster->connection.channel),
                                        &model->routes));
    else
        MU_TRY(mu_routes_create(table, &model->routes));
    model->cluster = cluster;
    model->manifest = model->routes->manifest;
    model->through_coordinator = options->through_coordinator;
    MU_SET_TEXT(model->name, table->name);
    *out = MU_TAKE(model);
    return MU_OK;
}

mu_status mu_model_load(mu_cluster *cluster, const char *path, const mu_model_options *options,
                        mu_model **out) {
    mu_model_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_LOCKED(&cluster->lock);
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(mu_connection_load_model(&cluster->connection, path, &settings, &table));
    return create_model(cluster, table, &settings, out);
}

static mu_status fetch_table(mu_connection *connection, const char *name, mu_time deadline,
                             mu_pb_model **out) {
    return mu_rpc_coordinator_get_model_wait(
        connection->channel, &MU_PB(get_model_request, .name = (char *)name),
        MU_MIN(deadline, mu_connection_deadline(connection)), out);
}

mu_status mu_model_open(mu_cluster *cluster, const char *name, const mu_model_options *options,
                        mu_model **out) {
    mu_model_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_LOCKED(&cluster->lock);
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(fetch_table(&cluster->connection, name, MU_NEVER, &table));
    return create_model(cluster, table, &settings, out);
}

void mu_model_close(mu_model *model) {
    if (model)
        mu_routes_drop(&model->routes);
    free(model);
}

mu_status mu_model_unload(mu_cluster *cluster, const char *name) {
    MU_LOCKED(&cluster->lock);
    MU_SCOPED(mu_pb_drop) mu_pb_unload_model_reply *reply = NULL;
    return mu_rpc_coordinator_unload_model_wait(
        cluster->connection.channel, &MU_PB(unload_model_request, .name = (char *)name),
        mu_connection_deadline(&cluster->connection), &reply);
}

const char *mu_model_name(const mu_model *model) {
    return model->name;
}

uint32_t mu_model_hidden_size(const mu_model *model) {
    return model->manifest.shape.hidden;
}

uint32_t mu_model_layers(const mu_model *model) {
    return model->manifest.layers;
}

uint32_t mu_model_experts(const mu_model *model, uint32_t layer) {
    const mu_manifest *manifest = &model->manifest;
    return layer < manifest->layers && manifest->sparse[layer] ? manifest->experts : 0;
}

/* The arrays are copied: after a timeout gRPC may go on reading them. */
static mu_status build_request(const mu_model *model, const mu_exec *exec, mu_exec_request *out) {
    uint32_t hidden = mu_model_hidden_size(model);
    *out = (mu_exec_request){
        .layer = exec->layer,
        .rows = {.dtype = exec->dtype, .rank = 2, .shape = {exec->row_count, hidden}},
        .weighted = exec->weights != NULL,
        .output_dtype = exec->output_dtype,
        .timeout_ms = exec->timeout_ms,
    };
    MU_SET_TEXT(out->fingerprint, model->manifest.fingerprint);
    mu_exec_sizes sizes;
    MU_TRY(mu_exec_measure(out, hidden, exec->row_count, exec->pair_count, &sizes));
    if ((sizes.rows && !exec->rows) || (sizes.output_rows && !exec->output) ||
        (sizes.pairs && (!exec->pair_rows || !exec->pair_experts)))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the rows, the pairs or the output is NULL");
    MU_TRY(mu_blob_copy(exec->rows, sizes.rows * sizes.row_bytes, &out->rows.data));
    MU_TRY(mu_blob_copy(exec->pair_rows, sizes.pairs * sizeof(uint32_t), &out->pair_rows));
    MU_TRY(mu_blob_copy(exec->pair_experts, sizes.pairs * sizeof(uint32_t), &out->pair_experts));
    return mu_blob_copy(exec->weights, out->weighted ? sizes.pairs * sizeof(float) : 0,
                        &out->weights);
}

typedef struct outcome {
    void *output;
    bool known;
    mu_status status;
} outcome;

static void keep_outcome(void *context, const mu_exec_reply *reply) {
    outcome *result = context;
    result->known = true;
    result->status = reply->status;
    if (!mu_failed(reply->status) && reply->output.data->size > 0)
        memcpy(result->output, reply->output.data->data, reply->output.data->size);
}

static mu_status route(const mu_model *model, const mu_exec_request *request, mu_time deadline,
                       void *output) {
    mu_engine *engine = model->cluster->connection.engine;
    outcome result = {.output = output};
    MU_TRY(mu_router_exec(model->cluster->router, model->routes, request, deadline, keep_outcome,
                          &result, NULL));
    mu_engine_expect_soon(engine);
    while (!result.known)
        mu_engine_step(engine, MU_NEVER);
    return result.status;
}

static mu_status refresh_routes(mu_model *model, mu_time deadline) {
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    mu_routes *fresh = NULL;
    MU_TRY(fetch_table(&model->cluster->connection, model->name, deadline, &table));
    MU_TRY(mu_routes_create(table, &fresh));
    mu_routes_destroy(model->routes);
    model->routes = fresh;
    return MU_OK;
}

mu_status mu_model_exec(mu_model *model, const mu_exec *exec) {
    mu_exec call = {0};
    MU_TRY(mu_read_sized(exec, &call, sizeof call));
    MU_SCOPED(mu_exec_request_clear) mu_exec_request request = {0};
    MU_TRY(build_request(model, &call, &request));
    mu_time deadline = mu_exec_deadline(&request, MU_NEVER);
    MU_SCOPED(mu_unlock) pthread_mutex_t *turn = mu_lock_by(&model->cluster->lock, deadline);
    if (!turn)
        return MU_ERROR(MU_DEADLINE_EXCEEDED,
                        "another thread had the cluster until the time ran out");
    if (model->stale && !mu_failed(refresh_routes(model, deadline)))
        model->stale = false;
    mu_status status = route(model, &request, deadline, call.output);
    if (model->through_coordinator)
        return status;
    /* Workers may have moved or come back since the table was fetched. */
    model->stale = status.code == MU_DEADLINE_EXCEEDED;
    if ((status.code == MU_UNAVAILABLE || status.code == MU_NOT_FOUND) &&
        !mu_failed(refresh_routes(model, deadline)))
        return route(model, &request, deadline, call.output);
    return status;
}
