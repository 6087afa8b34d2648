#include "worker/experts/executor.h"

#include "client/exec_rules.h"
#include "rpc/runner.h"
#include "services.h"

enum {
    MAX_QUEUED_CALLS = 4096
};

/* A call that touches less memory than this takes about a millisecond at most. It runs where it
 * arrived, since the way to the compute thread and back would add about a tenth of that. */
#define HANDOVER_BYTES (32 * MU_MIB)

/* After a call this small the next may follow at once. After a larger one the caller has work of
 * its own to do, perhaps on these cores. */
#define TRIVIAL_BYTES (512 * MU_KIB)

struct mu_executor {
    mu_engine *engine;
    mu_shelf *shelf;
    mu_compute *compute;
    mu_runner *runner;
    const char *worker_id;
    mu_pb_counters counters;
};

typedef struct exec {
    mu_chore chore;
    mu_executor *executor;
    mu_request *request;
    const mu_exec_request *query;
    mu_holding *holding;
    const mu_expert **experts;
    mu_exec_sizes sizes;
    mu_time arrived, deadline;
    mu_exec_reply reply;
} exec;

static mu_status prepare(exec *call) {
    const mu_exec_request *query = call->query;
    const mu_identity *caller = mu_request_identity(call->request);
    const char *name = mu_identity_choose_model(caller, query->model);
    MU_TRY(mu_identity_check_model(caller, name));
    if (mu_runner_backlog(call->executor->runner) >= MAX_QUEUED_CALLS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%d calls are waiting already", MAX_QUEUED_CALLS);
    MU_TRY(mu_shelf_find(call->executor->shelf, name, &call->holding));
    MU_TRY(mu_exec_check(query, mu_holding_name(call->holding), mu_holding_manifest(call->holding),
                         &call->sizes));
    mu_request_reserve(call->request, mu_exec_output_bytes(&call->sizes));
    MU_TRY(MU_NEW_ARRAY(call->experts, call->sizes.pairs));
    return mu_holding_pick(call->holding, query->layer, mu_blob_data(query->pair_experts),
                           call->sizes.pairs, call->experts);
}

static mu_status run_exec(mu_chore *chore) {
    exec *call = MU_OWNER(chore, exec, chore);
    const mu_exec_request *query = call->query;
    /* If the model was unloaded meanwhile, its memory is freed on this thread. */
    MU_SCOPED(mu_holding_drop) mu_holding *holding = MU_TAKE(call->holding);
    mu_time started = mu_now();
    if (mu_request_is_abandoned(call->request))
        return MU_ERROR(MU_CANCELLED, "the caller has left");
    if (started >= call->deadline)
        return MU_ERROR(MU_DEADLINE_EXCEEDED,
                        "layer %u: the call's time ran out after %.3g s in the queue", query->layer,
                        mu_seconds(started - call->arrived));
    uint32_t hidden = mu_holding_manifest(holding)->shape.hidden;
    MU_TRY(mu_exec_create_output(&call->sizes, hidden, &call->reply.output));
    mu_batch batch = {
        .rows = mu_blob_data(query->rows.data),
        .row_dtype = query->rows.dtype,
        .row_count = call->sizes.rows,
        .hidden = hidden,
        .pair_count = call->sizes.pairs,
        .pair_rows = mu_blob_data(query->pair_rows),
        .pair_experts = call->experts,
        .weighted = query->weighted,
        .pair_weights = mu_blob_data(query->weights),
        .out = call->reply.output.data->data,
        .out_dtype = call->sizes.output_dtype,
    };
    MU_TRY(mu_compute_run(call->executor->compute, &batch));
    call->reply.queue_ns = (uint64_t)(started - call->arrived);
    call->reply.compute_ns = (uint64_t)(mu_now() - started);
    return MU_OK;
}

static void count(mu_pb_counters *counters, const exec *call) {
    counters->calls++;
    counters->bytes_received += mu_blob_size(call->query->rows.data);
    if (mu_failed(call->reply.status)) {
        counters->failed_calls++;
        return;
    }
    counters->rows += call->sizes.rows;
    counters->pairs += call->sizes.pairs;
    counters->compute_ns += call->reply.compute_ns;
    counters->bytes_sent += mu_blob_size(call->reply.output.data);
}

static void answer(mu_chore *chore, mu_status outcome) {
    exec *call = MU_OWNER(chore, exec, chore);
    if (mu_failed(outcome)) {
        mu_exec_reply_clear(&call->reply);
        call->reply.status = mu_within(outcome, "worker %s", call->executor->worker_id);
    }
    count(&call->executor->counters, call);
    mu_exec_answer(call->request, call->query, &call->reply);
    mu_exec_reply_clear(&call->reply);
    mu_holding_drop(&call->holding);
    free(call->experts);
    free(call);
}

static uint64_t bytes_touched(const exec *call) {
    const mu_exec_sizes *sizes = &call->sizes;
    uint64_t weights = sizes->pairs * mu_layer_expert_bytes(mu_holding_manifest(call->holding),
                                                            call->query->layer);
    return weights + mu_exec_output_bytes(sizes);
}

static mu_status serve_exec(void *context, mu_request *request, const mu_exec_request *query) {
    mu_executor *executor = context;
    exec *call = NULL;
    MU_TRY(MU_NEW(call));
    *call = (exec){
        .chore = {.work = run_exec, .done = answer},
        .executor = executor,
        .request = request,
        .query = query,
        .arrived = mu_now(),
        .deadline = mu_exec_deadline(query, mu_request_deadline(request)),
    };
    mu_status status = prepare(call);
    if (mu_failed(status)) {
        answer(&call->chore, status);
        return MU_OK;
    }
    uint64_t bytes = bytes_touched(call);
    if (bytes >= HANDOVER_BYTES || mu_runner_backlog(executor->runner) > 0)
        mu_runner_submit(executor->runner, &call->chore);
    else
        answer(&call->chore, run_exec(&call->chore));
    if (bytes < TRIVIAL_BYTES)
        mu_engine_expect_soon(executor->engine);
    return MU_OK;
}

mu_status mu_executor_create(mu_engine *engine, mu_server *server, mu_shelf *shelf,
                             mu_compute *compute, const char *worker_id, mu_executor **out) {
    MU_SCOPED(mu_executor_drop) mu_executor *executor = NULL;
    MU_TRY(MU_NEW(executor));
    *executor = (mu_executor){.engine = engine,
                              .shelf = shelf,
                              .compute = compute,
                              .worker_id = worker_id,
                              .counters = MU_PB(counters)};
    MU_TRY(mu_runner_create(engine, "muster-compute", &executor->runner));
    mu_rpc_worker_exec_serve(server, serve_exec, executor);
    mu_rpc_worker_exec_stream_serve(server, serve_exec, executor);
    *out = MU_TAKE(executor);
    return MU_OK;
}

void mu_executor_destroy(mu_executor *executor) {
    mu_runner_drop(&executor->runner);
    free(executor);
}

mu_pb_counters mu_executor_counters(const mu_executor *executor) {
    return executor->counters;
}

uint32_t mu_executor_queued(const mu_executor *executor) {
    return (uint32_t)mu_runner_backlog(executor->runner);
}
