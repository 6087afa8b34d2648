#include "rpc/parcel.h"

#include "muster/v1/parcel.pb.h"
#include "rpc/core.h"
#include "rpc/payload.h"

static void release(void *message) {
    mu_parcel *parcel = message;
    mu_unread_release(parcel->unread);
    free(parcel);
}

MU_DEFINE_DROP(mu_parcel, release);

static mu_status encode(const void *message, grpc_byte_buffer **out) {
    const mu_parcel *parcel = message;
    muster_v1_Parcel wire = {.items = mu_payload_sender(parcel->items)};
    return mu_payload_encode(muster_v1_Parcel_fields, &wire, out);
}

static mu_status decode(const mu_codec *codec, grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_parcel_drop) mu_parcel *parcel = NULL;
    MU_TRY(MU_NEW(parcel));
    muster_v1_Parcel wire = {.items = mu_payload_keeper(&parcel->unread)};
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    *out = MU_TAKE(parcel);
    return MU_OK;
}

const mu_codec mu_parcel_codec = {encode, decode, release, muster_v1_Parcel_fields,
                                  MU_MAX_PARCEL_BYTES};
