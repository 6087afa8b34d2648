#include "coordinator/compat/xgboost.h"

#include "base/text.h"
#include "services.h"

static const mu_op operations[] = {MU_OP_MAX, MU_OP_MIN, MU_OP_SUM, MU_OP_AND, MU_OP_OR, MU_OP_XOR};
static const mu_dtype new_types[] = {MU_F16, MU_F32, MU_F64, MU_LONG_DOUBLE, MU_I8,  MU_I16,
                                     MU_I32, MU_I64, MU_U8,  MU_U16,         MU_U32, MU_U64};
static const mu_dtype old_types[] = {MU_I8, MU_U8, MU_I32, MU_U32, MU_I64, MU_U64, MU_F32, MU_F64};

typedef struct dialect {
    const mu_method *rpc;
    mu_collective_method method;
    bool old;
} dialect;

static const dialect dialects[] = {
    {&mu_rpc_xgboost_collective_federated_federated_allgather, MU_ALLGATHER, false},
    {&mu_rpc_xgboost_collective_federated_federated_allgather_v, MU_ALLGATHERV, false},
    {&mu_rpc_xgboost_collective_federated_federated_allreduce, MU_ALLREDUCE, false},
    {&mu_rpc_xgboost_collective_federated_federated_broadcast, MU_BROADCAST, false},
    {&mu_rpc_xgboost_federated_federated_allgather, MU_ALLGATHER, true},
    {&mu_rpc_xgboost_federated_federated_allreduce, MU_ALLREDUCE, true},
    {&mu_rpc_xgboost_federated_federated_broadcast, MU_BROADCAST, true},
};

/* A piece, and what it points to. */
typedef struct translation {
    mu_piece piece;
    char flaw[128];
    mu_blob *slice;
} translation;

static void translation_clear(translation *call) {
    mu_blob_release(call->slice);
}

static void translate_allreduce(const mu_federated_request *message, bool old, translation *out) {
    size_t type = (size_t)message->type_or_root;
    size_t operation = (size_t)message->operation;
    if (type >= (old ? MU_COUNT(old_types) : MU_COUNT(new_types)))
        mu_text_append(out->flaw, sizeof out->flaw, "Allreduce of the unknown data type %d",
                       message->type_or_root);
    else if (operation >= MU_COUNT(operations))
        mu_text_append(out->flaw, sizeof out->flaw, "Allreduce with the unknown operation %d",
                       message->operation);
    if (*out->flaw)
        return;
    out->piece.dtype = (old ? old_types : new_types)[type];
    out->piece.op = operations[operation];
}

static mu_status take_own_slice(uint32_t world_size, translation *out) {
    size_t size = mu_blob_size(out->piece.data);
    if (size % world_size != 0)
        mu_text_append(out->flaw, sizeof out->flaw,
                       "Allgather of %zu bytes, which do not divide among %u ranks", size,
                       world_size);
    if (*out->flaw || size == 0)
        return MU_OK;
    size /= world_size;
    MU_TRY(mu_blob_copy(out->piece.data->data + out->piece.rank * size, size, &out->slice));
    out->piece.data = out->slice;
    return MU_OK;
}

static mu_status translate(const mu_request *request, const mu_federated_request *message,
                           uint32_t world_size, translation *out) {
    const dialect *spoken = dialects;
    while (spoken->rpc != mu_request_method(request))
        spoken++;
    out->piece = (mu_piece){.manner = MU_FEDERATED,
                            .rank = (uint32_t)message->rank,
                            .at.sequence = message->sequence,
                            .method = spoken->method,
                            .root = (uint32_t)message->type_or_root,
                            .data = message->data,
                            .connection = mu_request_connection(request)};
    if (spoken->method == MU_ALLREDUCE)
        translate_allreduce(message, spoken->old, out);
    if (spoken->method == MU_ALLGATHER && spoken->old)
        MU_TRY(take_own_slice(world_size, out));
    out->piece.flaw = *out->flaw ? out->flaw : NULL;
    return MU_OK;
}

/* As XGBoost's own server does for a world of one, whatever the sequence number or the root. NVIDIA
 * FLARE's mock client relies on it. */
static void echo(const mu_job_entry *job, mu_request *request, mu_blob *data) {
    mu_job_counts *counts = mu_job_counters(job->hosted.rules);
    counts->calls++;
    counts->bytes_received += mu_blob_size(data);
    counts->bytes_sent += mu_blob_size(data);
    mu_request_reply(request, &(mu_federated_reply){.data = data});
}

static mu_status serve(void *context, mu_request *request, const mu_federated_request *message) {
    mu_job_entry *job = context;
    MU_TRY(mu_host_check_serving(job->hosted.host));
    MU_TRY(mu_job_entry_admit(job, mu_request_identity(request), message->rank));
    if (job->settings->world_size == 1) {
        echo(job, request, message->data);
        return MU_OK;
    }
    MU_SCOPED(translation_clear) translation call = {0};
    MU_TRY(translate(request, message, job->settings->world_size, &call));
    return mu_hosted_job_submit(&job->hosted, request, &call.piece);
}

mu_status mu_xgboost_serve(mu_job_entry *job, const mu_address *listen, mu_server **out) {
    const mu_jobs *jobs = job->jobs;
    mu_server_options options = {
        .services = {&mu_rpc_xgboost_collective_federated_federated,
                     &mu_rpc_xgboost_federated_federated},
        .listen = *listen,
        .credentials = &jobs->members->issuer->credentials,
        .gate = jobs->members->gate,
        .plaintext = job->settings->plaintext,
        .max_message_bytes = MU_MAX_FEDERATED_BYTES,
        .log = jobs->host.log,
    };
    MU_SCOPED(mu_server_drop) mu_server *server = NULL;
    MU_TRY(mu_server_create(jobs->host.driver.engine, &options, &server));
    for (size_t i = 0; i < MU_COUNT(dialects); i++)
        mu_server_bind(server, dialects[i].rpc, (mu_any_function)serve, job);
    MU_TRY(mu_server_start(server));
    *out = MU_TAKE(server);
    return MU_OK;
}
