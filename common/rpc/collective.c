#include "rpc/collective.h"

#include "base/text.h"
#include "muster/v1/collective.pb.h"
#include "rpc/payload.h"

static void release_request(void *message) {
    mu_collective_request *request = message;
    mu_blob_release(request->piece.data);
    mu_blob_release(request->ticket);
    free(request);
}

static void release_reply(void *message) {
    mu_collective_reply *reply = message;
    mu_unread_release(reply->received);
    mu_blob_release(reply->sizes);
    mu_blob_release(reply->reducers);
    mu_blob_release(reply->ticket);
    free(reply);
}

MU_DEFINE_DROP(mu_collective_request, release_request);
MU_DEFINE_DROP(mu_collective_reply, release_reply);

static mu_status encode_request(const void *message, struct grpc_byte_buffer **out) {
    const mu_collective_request *request = message;
    const mu_piece *piece = &request->piece;
    muster_v1_CollectiveRequest wire = {
        .rank = piece->rank,
        .sequence = piece->at.sequence,
        .data = mu_payload_sender(piece->data),
        .dtype = (muster_v1_DataType)piece->dtype,
        .operation = (muster_v1_Operation)piece->op,
        .root = piece->root,
        .method = (muster_v1_Collective)piece->method,
        .size = piece->size,
        .part = piece->at.part,
        .client = piece->client,
        .session = piece->session,
        .acknowledged_sequence = piece->acknowledged.sequence,
        .acknowledged_part = piece->acknowledged.part,
        .leaving = piece->leaving,
        .ticket = mu_payload_sender(request->ticket),
    };
    MU_SET_TEXT(wire.job, request->job);
    MU_SET_TEXT(wire.reason, piece->reason ? piece->reason : "");
    mu_text_clean(wire.reason); /* it may have been cut inside a character */
    return mu_payload_encode(muster_v1_CollectiveRequest_fields, &wire, out);
}

static mu_status decode_request(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_collective_request_drop) mu_collective_request *request = NULL;
    MU_TRY(MU_NEW(request));
    muster_v1_CollectiveRequest wire = {
        .data = mu_payload_receiver(&(mu_payload_field){.blob = &request->piece.data}),
        .ticket = mu_payload_receiver(&(mu_payload_field){.blob = &request->ticket}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    MU_SET_TEXT(request->job, wire.job);
    MU_SET_TEXT(request->reason, wire.reason);
    request->piece = (mu_piece){
        .rank = wire.rank,
        .at = {wire.sequence, wire.part},
        .method = (mu_collective_method)wire.method,
        .dtype = (mu_dtype)wire.dtype,
        .op = (mu_op)wire.operation,
        .root = wire.root,
        .data = request->piece.data,
        .size = wire.size,
        .client = wire.client,
        .session = wire.session,
        .acknowledged = {wire.acknowledged_sequence, wire.acknowledged_part},
        .leaving = wire.leaving,
        .reason = request->reason,
    };
    *out = MU_TAKE(request);
    return MU_OK;
}

static mu_status encode_reply(const void *message, struct grpc_byte_buffer **out) {
    const mu_collective_reply *reply = message;
    muster_v1_CollectiveReply wire = {
        .sequence = reply->at.sequence,
        .part = reply->at.part,
        .session = reply->session,
        .data = mu_payload_sender(reply->data),
        .sizes = mu_payload_sender(reply->sizes),
        .reducers = mu_payload_sender(reply->reducers),
        .ticket = mu_payload_sender(reply->ticket),
    };
    return mu_payload_encode(muster_v1_CollectiveReply_fields, &wire, out);
}

static mu_status decode_reply(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_collective_reply_drop) mu_collective_reply *reply = NULL;
    MU_TRY(MU_NEW(reply));
    muster_v1_CollectiveReply wire = {
        .data = mu_payload_keeper(&reply->received),
        .sizes = mu_payload_receiver(&(mu_payload_field){.blob = &reply->sizes}),
        .reducers = mu_payload_receiver(&(mu_payload_field){.blob = &reply->reducers}),
        .ticket = mu_payload_receiver(&(mu_payload_field){.blob = &reply->ticket}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    reply->at = (mu_position){wire.sequence, wire.part};
    reply->session = wire.session;
    *out = MU_TAKE(reply);
    return MU_OK;
}

const mu_codec mu_collective_request_codec = {encode_request, decode_request, release_request,
                                              muster_v1_CollectiveRequest_fields,
                                              MU_MAX_MESSAGE_BYTES};
const mu_codec mu_collective_reply_codec = {encode_reply, decode_reply, release_reply,
                                            muster_v1_CollectiveReply_fields, MU_MAX_MESSAGE_BYTES};
