#include "client/model.h"

#include "base/sized.h"
#include "base/text.h"
#include "services.h"

#define FETCH_TIMEOUT (2 * MU_SECOND)

/* After a worker was late, or failed. */
#define DOUBTED_TABLE_AGE (200 * MU_MILLISECOND)

static mu_status begin_fetch(mu_model *model);

static void tell_waiters(mu_list *waiters, mu_status outcome) {
    mu_list told;
    mu_list_move(waiters, &told);
    for (mu_list *link; (link = mu_list_pop(&told));) {
        mu_table_waiter *waiter = MU_OWNER(link, mu_table_waiter, link);
        waiter->fetched(waiter, outcome);
    }
}

static void on_fetched(void *context, mu_status status, const mu_pb_model *table) {
    mu_model *model = context;
    if (table && table->version != model->routes->model->version)
        status = mu_routes_update(model->routes, table);
    tell_waiters(&model->waiting, status);
    model->fetch = NULL;
    if (!mu_list_is_empty(&model->next) && mu_failed(status = begin_fetch(model)))
        tell_waiters(&model->next, status);
}

static mu_status begin_fetch(mu_model *model) {
    mu_routes *routes = model->routes;
    mu_pb_get_model_request wish =
        MU_PB(get_model_request, .name = model->name, .known_version = routes->model->version,
              .n_timings = routes->timings.count, .timings = routes->timings.items);
    model->fetched = mu_now();
    MU_TRY(mu_rpc_coordinator_get_model_start(model->cluster->connection.channel, &wish,
                                              model->fetched + FETCH_TIMEOUT, on_fetched, model,
                                              &model->fetch));
    mu_messages_clear(&routes->timings);
    mu_list_move(&model->next, &model->waiting); /* nobody waits while there is no fetch */
    return MU_OK;
}

void mu_model_refresh(mu_model *model, mu_time age) {
    if (!model->routes->relayed && !model->fetch && mu_now() - model->fetched >= age &&
        mu_failed(begin_fetch(model)))
        model->fetch = NULL; /* the table that it has will do */
}

mu_status mu_model_await_table(mu_model *model, mu_table_waiter *waiter) {
    mu_list_append(&model->next, &waiter->link);
    return model->fetch ? MU_OK : begin_fetch(model);
}

static void on_doubt(void *model) {
    mu_model_refresh(model, DOUBTED_TABLE_AGE);
}

static mu_status create_model(mu_cluster *cluster, const mu_pb_model *table,
                              const mu_model_options *options, mu_model **out) {
    MU_SCOPED(mu_free_drop) mu_model *model = NULL;
    MU_TRY(MU_NEW(model));
    if (options->through_coordinator)
        MU_TRY(mu_routes_create_relayed(table, mu_channel_address(cluster->connection.channel),
                                        &model->routes));
    else
        MU_TRY(mu_routes_create(table, &model->routes));
    model->cluster = cluster;
    model->fetched = mu_now();
    model->routes->doubt = on_doubt;
    model->routes->context = model;
    mu_list_init(&model->waiting);
    mu_list_init(&model->next);
    MU_SET_TEXT(model->name, table->name);
    *out = MU_TAKE(model);
    return MU_OK;
}

static mu_status order_model(const mu_cluster *cluster, const char *path,
                             const mu_model_options *settings, bool dry_run, mu_pb_model **out) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    return mu_connection_load_model(&own, path, settings, dry_run, out);
}

mu_status mu_model_load(mu_cluster *cluster, const char *path, const mu_model_options *options,
                        mu_model **out) {
    mu_model_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(order_model(cluster, path, &settings, false, &table));
    return create_model(cluster, table, &settings, out);
}

static mu_status fetch_table(const mu_cluster *cluster, const char *name, mu_pb_model **out) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    return mu_rpc_coordinator_get_model_wait(own.channel,
                                             &MU_PB(get_model_request, .name = (char *)name),
                                             mu_connection_deadline(&own), out);
}

mu_status mu_model_open(mu_cluster *cluster, const char *name, const mu_model_options *options,
                        mu_model **out) {
    mu_model_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    if (mu_text_is_set(name))
        MU_TRY(mu_name_check(name));
    MU_TRY(fetch_table(cluster, name, &table));
    return create_model(cluster, table, &settings, out);
}

void mu_model_close(mu_model *model) {
    if (!model)
        return;
    MU_IN_TURN(model->cluster);
    if (model->fetch)
        mu_call_abandon(model->fetch);
    mu_routes_drop(&model->routes);
    free(model);
}

mu_status mu_model_unload(mu_cluster *cluster, const char *name) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    return mu_connection_unload_model(&own, name);
}

const char *mu_model_name(const mu_model *model) {
    return model->name;
}

uint32_t mu_model_hidden_size(const mu_model *model) {
    return model->routes->manifest.shape.hidden;
}

uint32_t mu_model_layers(const mu_model *model) {
    return model->routes->manifest.layers;
}

uint32_t mu_model_experts(const mu_model *model, uint32_t layer) {
    const mu_manifest *manifest = &model->routes->manifest;
    return layer < manifest->layers && manifest->sparse[layer] ? manifest->experts : 0;
}

static void report_shares(const mu_pb_model *table, mu_share_visitor visit, void *context) {
    for (size_t i = 0; visit && i < table->n_shares; i++) {
        const mu_pb_share *share = table->shares[i];
        visit(context, &(mu_share_report){share->worker_id, share->address, share->problem,
                                          share->live, share->expert_count, share->awaited_count,
                                          share->extra_count, share->bytes, share->speed});
    }
}

mu_status mu_model_plan(mu_cluster *cluster, const char *path, const mu_model_options *options,
                        mu_share_visitor visit, void *context) {
    mu_model_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(order_model(cluster, path, &settings, true, &table));
    report_shares(table, visit, context);
    return MU_OK;
}

mu_status mu_model_describe(mu_model *model, mu_model_report *out, mu_share_visitor visit,
                            void *context) {
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(fetch_table(model->cluster, model->name, &table));
    const mu_pb_timing *sums = table->timing ? table->timing : &MU_PB(timing);
    uint64_t calls = MU_MAX(sums->calls, 1);
    mu_model_report report = {
        .ready = table->state == MU_PB_MODEL_STATE_READY,
        .missing = table->missing,
        .moves = table->moves,
        .timing = {sums->network_ns / calls, sums->queue_ns / calls, sums->compute_ns / calls},
    };
    MU_SET_TEXT(report.straggler, table->straggler);
    report_shares(table, visit, context);
    return mu_write_sized(out, &report, sizeof report);
}
