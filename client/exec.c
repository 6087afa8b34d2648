/* libmuster's Exec, asynchronous and not. */
#include <string.h>

#include "base/sized.h"
#include "base/text.h"
#include "client/exec_rules.h"
#include "client/model.h"

/* So that traffic follows the experts as they move. */
#define TABLE_AGE MU_SECOND

/* While the coordinator is away. */
#define RETRY_INTERVAL (100 * MU_MILLISECOND)

/* At most one of the routing, the waiter and the retry is in progress. */
struct mu_pending {
    mu_model *model;
    mu_exec_request request;
    void *output;
    mu_exec_timing *timing;
    mu_time deadline;
    bool attended;

    mu_routing *routing;
    uint64_t version; /* of the table, when it was routed */
    mu_table_waiter waiter;
    mu_timer timer; /* for the retry, or for the deadline while it waits */

    mu_status status;
    atomic_bool done;
};

/* The arrays are copied: after a timeout gRPC may go on reading them. */
static mu_status build_request(const mu_model *model, const mu_exec *exec, mu_exec_request *out) {
    uint32_t hidden = mu_model_hidden_size(model);
    *out = (mu_exec_request){
        .layer = exec->layer,
        .rows = {.dtype = exec->dtype, .rank = 2, .shape = {exec->row_count, hidden}},
        .weighted = exec->weights != NULL,
        .ordered = exec->ordered,
        .output_dtype = exec->output_dtype,
        .timeout_ms = exec->timeout_ms,
    };
    MU_SET_TEXT(out->fingerprint, model->routes->manifest.fingerprint);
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

/* In turn. */
static void conclude(mu_pending *self, mu_status status) {
    if (self->routing)
        mu_routing_abandon(MU_TAKE(self->routing));
    mu_list_remove(&self->waiter.link);
    mu_timer_cancel(&self->timer);
    self->status = status;
    mu_cluster_announce(self->model->cluster, &self->done, self->attended);
}

static void wake_at(mu_pending *self, mu_time when) {
    mu_timer_set(self->model->cluster->connection.engine, &self->timer,
                 MU_MIN(when, self->deadline));
}

/* Workers may have moved or come back since the table was fetched. */
static void on_failure(mu_pending *self, mu_status status) {
    self->status = status;
    if (status.code == MU_UNAVAILABLE && !self->model->routes->relayed &&
        !mu_failed(mu_model_await_table(self->model, &self->waiter)))
        wake_at(self, MU_NEVER);
    else
        conclude(self, status);
}

static void on_routed(void *context, const mu_exec_reply *reply) {
    mu_pending *self = context;
    self->routing = NULL;
    if (mu_failed(reply->status)) {
        on_failure(self, reply->status);
        return;
    }
    if (reply->output.data->size > 0)
        memcpy(self->output, reply->output.data->data, reply->output.data->size);
    if (self->timing)
        *self->timing = (mu_exec_timing){reply->network_ns, reply->queue_ns, reply->compute_ns};
    conclude(self, MU_OK);
}

static void route(mu_pending *self) {
    mu_routes *routes = self->model->routes;
    mu_timer_cancel(&self->timer);
    self->version = routes->model->version;
    mu_status status = mu_router_exec(self->model->cluster->router, routes, &self->request,
                                      self->deadline, on_routed, self, &self->routing);
    if (mu_failed(status))
        on_failure(self, status);
}

static void on_table(mu_table_waiter *waiter, mu_status outcome) {
    mu_pending *self = MU_OWNER(waiter, mu_pending, waiter);
    if (mu_exit_status(outcome.code) == MU_EXIT_UNREACHABLE)
        wake_at(self, mu_now() + RETRY_INTERVAL);
    else if (mu_failed(outcome))
        conclude(self, outcome);
    else if (self->version == self->model->routes->model->version)
        conclude(self, self->status);
    else
        route(self);
}

static void on_timer(mu_timer *timer) {
    mu_pending *self = MU_OWNER(timer, mu_pending, timer);
    if (mu_now() >= self->deadline)
        conclude(self, self->status);
    else
        route(self);
}

static void destroy_pending(mu_pending *self) {
    mu_exec_request_clear(&self->request);
    free(self);
}

MU_DEFINE_DROP(mu_pending, destroy_pending);

static mu_status start(mu_model *model, const mu_exec *exec, bool attended, mu_pending **out) {
    mu_exec call = {0};
    MU_TRY(mu_read_sized(exec, &call, sizeof call));
    MU_SCOPED(mu_pending_drop) mu_pending *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (mu_pending){.model = model,
                         .output = call.output,
                         .timing = call.timing,
                         .attended = attended,
                         .waiter.fetched = on_table,
                         .timer.fire = on_timer};
    MU_TRY(build_request(model, &call, &self->request));
    self->deadline = mu_exec_deadline(&self->request, MU_NEVER);
    MU_SCOPED(mu_cluster_give) mu_cluster *turn = mu_cluster_take(model->cluster, self->deadline);
    if (!turn)
        return MU_ERROR(MU_DEADLINE_EXCEEDED,
                        "another thread had the cluster until the time ran out");
    if (attended)
        MU_TRY(mu_cluster_attend(turn));
    else
        mu_engine_expect_soon(turn->connection.engine);
    route(self);
    mu_model_refresh(model, TABLE_AGE);
    *out = MU_TAKE(self);
    return MU_OK;
}

mu_status mu_model_exec_start(mu_model *model, const mu_exec *exec, mu_pending **out) {
    return start(model, exec, true, out);
}

mu_status mu_model_exec(mu_model *model, const mu_exec *exec) {
    mu_pending *pending = NULL;
    MU_TRY(start(model, exec, false, &pending));
    return mu_pending_wait(pending);
}

bool mu_pending_is_done(const mu_pending *pending) {
    return pending->done;
}

mu_status mu_pending_wait(mu_pending *pending) {
    MU_SCOPED(mu_pending_drop) mu_pending *self = pending;
    mu_cluster_await(self->model->cluster, &self->done);
    return self->status;
}

void mu_pending_cancel(mu_pending *pending) {
    MU_IN_TURN(pending->model->cluster);
    if (!pending->done)
        conclude(pending, MU_ERROR(MU_CANCELLED, "the call was cancelled"));
}
