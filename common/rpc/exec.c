#include "rpc/exec.h"

#include <string.h>

#include "base/text.h"
#include "muster/v1/exec.pb.h"
#include "rpc/payload.h"
#include "rpc/server.h"

_Static_assert(sizeof((muster_v1_Tensor){0}.shape) == sizeof((mu_exec_tensor){0}.shape),
               "nanopb.options and MU_MAX_EXEC_RANK disagree");

static muster_v1_Tensor tensor_to_wire(const mu_exec_tensor *tensor) {
    muster_v1_Tensor wire = {
        .dtype = (muster_v1_DataType)tensor->dtype,
        .shape_count = (pb_size_t)tensor->rank,
        .data = mu_payload_sender(tensor->data),
    };
    memcpy(wire.shape, tensor->shape, sizeof wire.shape);
    return wire;
}

static void tensor_from_wire(const muster_v1_Tensor *wire, mu_exec_tensor *tensor) {
    tensor->dtype = (mu_dtype)wire->dtype;
    tensor->rank = wire->shape_count;
    memcpy(tensor->shape, wire->shape, sizeof tensor->shape);
}

mu_exec_request mu_exec_request_share(const mu_exec_request *request) {
    mu_blob_share(request->rows.data);
    mu_blob_share(request->pair_rows);
    mu_blob_share(request->pair_experts);
    mu_blob_share(request->weights);
    return *request;
}

void mu_exec_request_clear(mu_exec_request *request) {
    mu_blob_release(MU_TAKE(request->rows.data));
    mu_blob_release(MU_TAKE(request->pair_rows));
    mu_blob_release(MU_TAKE(request->pair_experts));
    mu_blob_release(MU_TAKE(request->weights));
}

void mu_exec_reply_clear(mu_exec_reply *reply) {
    mu_blob_release(MU_TAKE(reply->output.data));
}

static void release_request(void *request) {
    mu_exec_request_clear(request);
    free(request);
}

static void release_reply(void *reply) {
    mu_exec_reply_clear(reply);
    free(reply);
}

MU_DEFINE_DROP(mu_exec_request, release_request);
MU_DEFINE_DROP(mu_exec_reply, release_reply);

static mu_status encode_request(const void *message, struct grpc_byte_buffer **out) {
    const mu_exec_request *request = message;
    muster_v1_ExecRequest wire = {
        .id = request->id,
        .layer = request->layer,
        .has_rows = true,
        .rows = tensor_to_wire(&request->rows),
        .pair_rows = mu_payload_sender(request->pair_rows),
        .pair_experts = mu_payload_sender(request->pair_experts),
        .weights = mu_payload_sender(request->weights),
        .weighted = request->weighted,
        .ordered = request->ordered,
        .per_pair = request->per_pair,
        .cancel = request->cancel,
        .crowded = request->crowded,
        .output_dtype = (muster_v1_DataType)request->output_dtype,
        .timeout_ms = request->timeout_ms,
    };
    MU_SET_TEXT(wire.model, request->model);
    MU_SET_TEXT(wire.fingerprint, request->fingerprint);
    return mu_payload_encode(muster_v1_ExecRequest_fields, &wire, out);
}

static mu_status decode_request(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_exec_request_drop) mu_exec_request *request = NULL;
    MU_TRY(MU_NEW(request));
    muster_v1_ExecRequest wire = {
        .rows.data = mu_payload_receiver(&(mu_payload_field){.blob = &request->rows.data}),
        .pair_rows = mu_payload_receiver(&(mu_payload_field){.blob = &request->pair_rows}),
        .pair_experts = mu_payload_receiver(&(mu_payload_field){.blob = &request->pair_experts}),
        .weights = mu_payload_receiver(&(mu_payload_field){.blob = &request->weights}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    tensor_from_wire(&wire.rows, &request->rows);
    request->id = wire.id;
    request->layer = wire.layer;
    request->weighted = wire.weighted || mu_blob_size(request->weights) > 0;
    request->ordered = wire.ordered;
    request->per_pair = wire.per_pair;
    request->cancel = wire.cancel;
    request->crowded = wire.crowded;
    request->output_dtype = (mu_dtype)wire.output_dtype;
    request->timeout_ms = wire.timeout_ms;
    MU_SET_TEXT(request->model, wire.model);
    MU_SET_TEXT(request->fingerprint, wire.fingerprint);
    *out = MU_TAKE(request);
    return MU_OK;
}

static mu_status encode_reply(const void *message, struct grpc_byte_buffer **out) {
    const mu_exec_reply *reply = message;
    muster_v1_ExecReply wire = {
        .id = reply->id,
        .has_output = !mu_failed(reply->status),
        .output = tensor_to_wire(&reply->output),
        .error_code = reply->status.code,
        .queue_ns = reply->queue_ns,
        .compute_ns = reply->compute_ns,
        .network_ns = reply->network_ns,
    };
    MU_SET_TEXT(wire.error_message, reply->status.message);
    return mu_payload_encode(muster_v1_ExecReply_fields, &wire, out);
}

static mu_status decode_reply(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_exec_reply_drop) mu_exec_reply *reply = NULL;
    MU_TRY(MU_NEW(reply));
    muster_v1_ExecReply wire = {
        .output.data = mu_payload_receiver(&(mu_payload_field){.blob = &reply->output.data}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    tensor_from_wire(&wire.output, &reply->output);
    reply->id = wire.id;
    reply->queue_ns = wire.queue_ns;
    reply->compute_ns = wire.compute_ns;
    reply->network_ns = wire.network_ns;
    if (wire.error_code)
        reply->status = MU_ERROR(mu_code_from_wire(wire.error_code), "%s", wire.error_message);
    *out = MU_TAKE(reply);
    return MU_OK;
}

const mu_codec mu_exec_request_codec = {encode_request, decode_request, release_request,
                                        muster_v1_ExecRequest_fields, MU_MAX_MESSAGE_BYTES};
const mu_codec mu_exec_reply_codec = {encode_reply, decode_reply, release_reply,
                                      muster_v1_ExecReply_fields, MU_MAX_MESSAGE_BYTES};

void mu_exec_answer(mu_request *request, const mu_exec_request *query, const mu_exec_reply *reply) {
    if (mu_failed(reply->status) && !mu_request_method(request)->client_streams) {
        mu_request_fail(request, reply->status);
        return;
    }
    mu_exec_reply answer = *reply;
    answer.id = query->id;
    mu_request_reply(request, &answer);
}
