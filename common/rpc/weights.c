#include "rpc/weights.h"

#include "muster/v1/weights.pb.h"
#include "rpc/control.h"
#include "rpc/payload.h"

/* A part in which top-k keeps every value, and a header. */
#define MAX_PUSH_BYTES (2 * MU_MIB + 64 * MU_KIB)

static mu_status pack_inner(const void *message, mu_blob **out) {
    return message ? mu_control_pack(message, out) : MU_OK;
}

static mu_status unpack_inner(const ProtobufCMessageDescriptor *descriptor, const mu_blob *bytes,
                              void **out) {
    return bytes ? mu_control_unpack(descriptor, bytes->data, bytes->size, out) : MU_OK;
}

static void release_pull(void *message) {
    mu_pull_reply *reply = message;
    mu_control_release((void *)reply->assignment);
    mu_blob_release(reply->data);
    free(reply);
}

static void release_push(void *message) {
    mu_push_request *request = message;
    mu_control_release((void *)request->header);
    mu_blob_release(request->data);
    free(request);
}

MU_DEFINE_DROP(mu_pull_reply, release_pull);
MU_DEFINE_DROP(mu_push_request, release_push);

static mu_status encode_pull(const void *message, struct grpc_byte_buffer **out) {
    const mu_pull_reply *reply = message;
    MU_SCOPED(mu_blob_drop) mu_blob *assignment = NULL;
    MU_TRY(pack_inner(reply->assignment, &assignment));
    muster_v1_PullReply wire = {.assignment = mu_payload_sender(assignment),
                                .part = reply->part,
                                .data = mu_payload_sender(reply->data)};
    return mu_payload_encode(muster_v1_PullReply_fields, &wire, out);
}

static mu_status decode_pull(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_pull_reply_drop) mu_pull_reply *reply = NULL;
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    void *assignment = NULL;
    MU_TRY(MU_NEW(reply));
    muster_v1_PullReply wire = {
        .assignment = mu_payload_receiver(&(mu_payload_field){.blob = &packed}),
        .data = mu_payload_receiver(&(mu_payload_field){.blob = &reply->data}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    MU_TRY(unpack_inner(&mu_pb_assignment_descriptor, packed, &assignment));
    reply->assignment = assignment;
    reply->part = wire.part;
    *out = MU_TAKE(reply);
    return MU_OK;
}

static mu_status encode_push(const void *message, struct grpc_byte_buffer **out) {
    const mu_push_request *request = message;
    MU_SCOPED(mu_blob_drop) mu_blob *header = NULL;
    MU_TRY(pack_inner(request->header, &header));
    muster_v1_PushRequest wire = {.seat = request->seat,
                                  .id = request->id,
                                  .part = request->part,
                                  .header = mu_payload_sender(header),
                                  .data = mu_payload_sender(request->data)};
    return mu_payload_encode(muster_v1_PushRequest_fields, &wire, out);
}

static mu_status decode_push(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_push_request_drop) mu_push_request *request = NULL;
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    void *header = NULL;
    MU_TRY(MU_NEW(request));
    muster_v1_PushRequest wire = {
        .header = mu_payload_receiver(&(mu_payload_field){.blob = &packed}),
        .data = mu_payload_receiver(&(mu_payload_field){.blob = &request->data}),
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    MU_TRY(unpack_inner(&mu_pb_push_header_descriptor, packed, &header));
    *request = (mu_push_request){wire.seat, wire.id, wire.part, header, request->data};
    *out = MU_TAKE(request);
    return MU_OK;
}

const mu_codec mu_pull_reply_codec = {encode_pull, decode_pull, release_pull,
                                      muster_v1_PullReply_fields, MU_MAX_MESSAGE_BYTES};
const mu_codec mu_push_request_codec = {encode_push, decode_push, release_push,
                                        muster_v1_PushRequest_fields, MAX_PUSH_BYTES};
