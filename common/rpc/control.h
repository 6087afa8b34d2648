/* The codec of control messages: protobuf-c. */
#ifndef MU_RPC_CONTROL_H
#define MU_RPC_CONTROL_H

#include "base/blob.h"
#include "rpc/method.h"

#define MU_MAX_CONTROL_BYTES (16 * MU_MIB)

#define MU_CONTROL_CODEC(descriptor) \
    { mu_control_encode, mu_control_decode, mu_control_release, &(descriptor), MU_MIB }

MU_MUST_USE mu_status mu_control_encode(const void *message, struct grpc_byte_buffer **out);

/* Every string of the result is printable but for line ends: what was not has become '?'. A request
 * in which that would change a name is refused. */
MU_MUST_USE mu_status mu_control_decode(const mu_codec *codec, struct grpc_byte_buffer *bytes,
                                        void **out);
void mu_control_release(void *decoded);

/* The same two, for a message inside a payload or in a file. */
MU_MUST_USE mu_status mu_control_pack(const ProtobufCMessage *message, mu_blob **out);
MU_MUST_USE mu_status mu_control_unpack(const ProtobufCMessageDescriptor *descriptor,
                                        const void *bytes, size_t size, void **out);

/* Points `variable` at a deep copy of `message`, for mu_pb_drop. Evaluates to a mu_status. */
#define MU_PB_CLONE(variable, message) mu_allocated((variable) = mu_control_clone(&(message)->base))
void *mu_control_clone(const ProtobufCMessage *message);

/* Copies of messages, to fill a repeated field from. Zeroed is empty. */
typedef struct mu_messages {
    void *items; /* an array of pointers */
    size_t count, capacity;
} mu_messages;

MU_MUST_USE mu_status mu_messages_add(mu_messages *messages, const ProtobufCMessage *message);

/* Suits MU_SCOPED. */
void mu_messages_clear(mu_messages *messages);

/* The values of one field of a message, for code that walks any message by its descriptor. */
typedef struct mu_field_values {
    void *first;
    size_t count; /* 0 for a message or a member of a oneof that is not set */
    size_t stride;
} mu_field_values;

mu_field_values mu_control_field(const ProtobufCMessage *message,
                                 const ProtobufCFieldDescriptor *field);

#endif
