#include "rpc/federated.h"

#include "compat/xgboost/federated.pb.h"
#include "rpc/payload.h"

static void release_request(void *message) {
    mu_federated_request *request = message;
    mu_blob_release(request->data);
    free(request);
}

MU_DEFINE_DROP(mu_federated_request, release_request);

static mu_status decode_request(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_federated_request_drop) mu_federated_request *request = NULL;
    MU_TRY(MU_NEW(request));
    xgboost_collective_federated_FederatedRequest wire = {
        .send_buffer = mu_payload_receiver(&(mu_payload_field){.blob = &request->data}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    request->sequence = wire.sequence_number;
    request->rank = wire.rank;
    request->type_or_root = wire.data_type_or_root;
    request->operation = wire.reduce_operation;
    *out = MU_TAKE(request);
    return MU_OK;
}

static mu_status encode_reply(const void *message, struct grpc_byte_buffer **out) {
    const mu_federated_reply *reply = message;
    xgboost_collective_federated_FederatedReply wire = {
        .receive_buffer = mu_payload_sender(reply->data),
    };
    return mu_payload_encode(xgboost_collective_federated_FederatedReply_fields, &wire, out);
}

const mu_codec mu_federated_request_codec = {
    .decode = decode_request,
    .release = release_request,
    .descriptor = xgboost_collective_federated_FederatedRequest_fields,
    .max_request_bytes = MU_MAX_FEDERATED_BYTES,
};
const mu_codec mu_federated_reply_codec = {.encode = encode_reply};
