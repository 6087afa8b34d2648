/* nanopb's streams over gRPC's slices: a big field is sent with no copy, and received with one.
 * Private to this folder. */
#ifndef MU_RPC_PAYLOAD_H
#define MU_RPC_PAYLOAD_H

#include <pb.h>

#include "base/blob.h"
#include "rpc/method.h"
#include "rpc/unread.h"

/* Sends `blob` as bytes or as a packed array; NULL is empty. The message shares it. */
pb_callback_t mu_payload_sender(const mu_blob *blob);

typedef struct mu_payload_field {
    mu_blob **blob; /* stays NULL when the field is absent */
    size_t capacity;
} mu_payload_field;

/* Gathers a field of bytes, or of fixed-width numbers whether packed or not. */
pb_callback_t mu_payload_receiver(mu_payload_field *field);

typedef struct mu_payload_place {
    size_t offset, size;
} mu_payload_place;

/* Only notes where a field of bytes is, for mu_payload_keep. Release that after a failure too. */
pb_callback_t mu_payload_locator(mu_payload_place *place);
MU_MUST_USE mu_status mu_payload_keep(struct grpc_byte_buffer *bytes, mu_payload_place place,
                                      mu_unread **out);

MU_MUST_USE mu_status mu_payload_encode(const pb_msgdesc_t *fields, const void *message,
                                        struct grpc_byte_buffer **out);
MU_MUST_USE mu_status mu_payload_decode(const pb_msgdesc_t *fields, struct grpc_byte_buffer *bytes,
                                        void *message);

#endif
