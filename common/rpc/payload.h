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

/* For an encoder's own callback: writes a stretch of `blob`, which the message shares. */
MU_MUST_USE bool mu_payload_write(pb_ostream_t *stream, mu_blob *blob, size_t offset, size_t size);

typedef struct mu_payload_field {
    mu_blob **blob; /* stays NULL when the field is absent */
    size_t capacity;
} mu_payload_field;

/* Gathers a field of bytes, or of fixed-width numbers whether packed or not. */
pb_callback_t mu_payload_receiver(mu_payload_field *field);

/* Leaves a field of bytes in its slices. Release `*out` after a failure too. */
pb_callback_t mu_payload_keeper(mu_unread **out);

/* Passes over a field that may be large, which nanopb would read a few bytes at a time. */
pb_callback_t mu_payload_skipper(void);

/* The same two, for a decoder's own callback. They take all that is left of `stream`. */
MU_MUST_USE bool mu_payload_keep(pb_istream_t *stream, mu_unread **out);
MU_MUST_USE bool mu_payload_skip(pb_istream_t *stream);

MU_MUST_USE mu_status mu_payload_encode(const pb_msgdesc_t *fields, const void *message,
                                        struct grpc_byte_buffer **out);
MU_MUST_USE mu_status mu_payload_decode(const pb_msgdesc_t *fields, struct grpc_byte_buffer *bytes,
                                        void *message);

#endif
