#include "rpc/control.h"

#include <string.h>

#include "base/text.h"
#include "rpc/core.h"

static size_t stride_of(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    default:
        return sizeof(uint32_t);
    }
}

mu_field_values mu_control_field(const ProtobufCMessage *message,
                                 const ProtobufCFieldDescriptor *field) {
    void *member = (char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    size_t stride = stride_of(field->type);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return (mu_field_values){*(void **)member, *(const size_t *)quantifier, stride};
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(const uint32_t *)quantifier != field->id)
        return (mu_field_values){0};
    return (mu_field_values){member, field->type != PROTOBUF_C_TYPE_MESSAGE || *(void **)member,
                             stride};
}

/* Cleaned, one of these might become the name of something else. A metric's finds nothing. */
static bool is_name(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    static const char *const names[] = {"name", "model", "job", "run"};
    return message->descriptor != &mu_pb_metric_descriptor &&
           mu_strings_contain((char *const *)names, MU_COUNT(names), field->name);
}

static mu_status clean_string(char *text, bool must_stay) {
    if (must_stay && !mu_text_is_printable(text))
        return mu_name_check(text);
    mu_text_clean_lines(text);
    return MU_OK;
}

/* protobuf-c does not check UTF-8, and other decoders refuse a whole message for one bad string, so
 * one peer's could spoil every reply that repeats it. */
// NOLINTNEXTLINE(misc-no-recursion): no message type contains itself
static mu_status clean_strings(ProtobufCMessage *message, bool of_request) {
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        mu_field_values values = mu_control_field(message, field);
        for (size_t j = 0; j < values.count; j++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                MU_TRY(clean_strings(((ProtobufCMessage **)values.first)[j], of_request));
            else if (field->type == PROTOBUF_C_TYPE_STRING)
                MU_TRY(clean_string(((char **)values.first)[j],
                                    of_request && is_name(message, field)));
        }
    }
    return MU_OK;
}

mu_status mu_control_encode(const void *message, grpc_byte_buffer **out) {
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
    *out = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return MU_OK;
}

mu_status mu_control_pack(const ProtobufCMessage *message, mu_blob **out) {
    MU_TRY(mu_blob_create(protobuf_c_message_get_packed_size(message), out));
    protobuf_c_message_pack(message, (*out)->data);
    return MU_OK;
}

static mu_status check_size(const ProtobufCMessageDescriptor *descriptor, size_t size) {
    if (size > MU_MAX_CONTROL_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a %s may take at most %s", descriptor->short_name,
                        mu_format_bytes(MU_MAX_CONTROL_BYTES).text);
    return MU_OK;
}

mu_status mu_control_unpack(const ProtobufCMessageDescriptor *descriptor, const void *bytes,
                            size_t size, void **out) {
    MU_TRY(check_size(descriptor, size));
    MU_SCOPED(mu_pb_drop)
    ProtobufCMessage *message = protobuf_c_message_unpack(descriptor, NULL, size, bytes);
    if (!message)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message is not a %s", descriptor->short_name);
    MU_TRY(clean_strings(message, mu_text_ends_with(descriptor->short_name, "Request")));
    *out = MU_TAKE(message);
    return MU_OK;
}

mu_status mu_control_decode(const mu_codec *codec, grpc_byte_buffer *bytes, void **out) {
    MU_TRY(check_size(codec->descriptor, grpc_byte_buffer_length(bytes)));
    grpc_byte_buffer_reader reader;
    if (!grpc_byte_buffer_reader_init(&reader, bytes))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message cannot be read");
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    mu_status status = mu_control_unpack(codec->descriptor, GRPC_SLICE_START_PTR(whole),
                                         GRPC_SLICE_LENGTH(whole), out);
    grpc_slice_unref(whole);
    grpc_byte_buffer_reader_destroy(&reader);
    return status;
}

void mu_control_release(void *decoded) {
    protobuf_c_message_free_unpacked(decoded, NULL);
}

void *mu_control_clone(const ProtobufCMessage *message) {
    MU_SCOPED(mu_free_drop)
    uint8_t *packed = mu_allocate(protobuf_c_message_get_packed_size(message), 1);
    if (!packed)
        return NULL;
    size_t size = protobuf_c_message_pack(message, packed);
    return protobuf_c_message_unpack(message->descriptor, NULL, size, packed);
}

mu_status mu_messages_add(mu_messages *messages, const ProtobufCMessage *message) {
    MU_TRY(mu_reserve(&messages->items, &messages->capacity, messages->count + 1, sizeof(void *)));
    void **items = messages->items;
    MU_TRY(mu_allocated(items[messages->count] = mu_control_clone(message)));
    messages->count++;
    return MU_OK;
}

void mu_messages_clear(mu_messages *messages) {
    void **items = messages->items;
    for (size_t i = 0; i < messages->count; i++)
        mu_control_release(items[i]);
    free(items);
    *messages = (mu_messages){0};
}
