#include "rpc/payload.h"

#include <grpc/slice_buffer.h>
#include <pb_decode.h>
#include <pb_encode.h>
#include <string.h>

#include "rpc/core.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "payloads are used as they arrive");

/* Small writes collect in `staged`; a big blob becomes a slice of its own. */
typedef struct writer {
    grpc_slice_buffer *slices;
    size_t used;
    uint8_t staged[1024];
} writer;

static void flush_staged(writer *out) {
    if (out->used > 0)
        grpc_slice_buffer_add(out->slices,
                              grpc_slice_from_copied_buffer((char *)out->staged, out->used));
    out->used = 0;
}

static bool write_bytes(pb_ostream_t *stream, const pb_byte_t *bytes, size_t count) {
    writer *out = stream->state;
    while (count > 0) {
        if (out->used == sizeof out->staged)
            flush_staged(out);
        size_t part = MU_MIN(count, sizeof out->staged - out->used);
        memcpy(out->staged + out->used, bytes, part);
        out->used += part;
        bytes += part;
        count -= part;
    }
    return true;
}

static void release_blob(void *blob) {
    mu_blob_release(blob);
}

static bool send_blob(pb_ostream_t *stream, const pb_field_t *field, void *const *argument) {
    mu_blob *blob = *argument;
    if (!blob || blob->size == 0)
        return true;
    if (!pb_encode_tag(stream, PB_WT_STRING, field->tag) || !pb_encode_varint(stream, blob->size))
        return false;
    writer *out = stream->state;
    bool measuring = !stream->callback;
    if (measuring || blob->size < sizeof out->staged / 2)
        return pb_write(stream, blob->data, blob->size);
    flush_staged(out);
    grpc_slice_buffer_add(
        out->slices,
        grpc_slice_new_with_user_data(blob->data, blob->size, release_blob, mu_blob_share(blob)));
    stream->bytes_written += blob->size;
    return true;
}

pb_callback_t mu_payload_sender(const mu_blob *blob) {
    return (pb_callback_t){.funcs.encode = send_blob, .arg = (void *)blob};
}

mu_status mu_payload_encode(const pb_msgdesc_t *fields, const void *message,
                            grpc_byte_buffer **out) {
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *bytes = grpc_raw_byte_buffer_create(NULL, 0);
    writer state = {.slices = &bytes->data.raw.slice_buffer};
    pb_ostream_t stream = {.callback = write_bytes, .state = &state, .max_size = SIZE_MAX};
    if (!pb_encode(&stream, fields, message))
        return MU_ERROR(MU_INTERNAL, "cannot encode a message: %s", PB_GET_ERROR(&stream));
    flush_staged(&state);
    *out = MU_TAKE(bytes);
    return MU_OK;
}

/* Any field may straddle slices. */
typedef struct reader {
    grpc_byte_buffer_reader slices;
    const uint8_t *at;
    size_t left;   /* of the current slice */
    size_t offset; /* in the message */
} reader;

/* Skips them if `out` is NULL. */
static bool advance(reader *in, uint8_t *out, size_t count) {
    in->offset += count;
    while (count > 0) {
        if (in->left == 0) {
            grpc_slice *next = NULL;
            if (!grpc_byte_buffer_reader_peek(&in->slices, &next))
                return false;
            in->at = GRPC_SLICE_START_PTR(*next);
            in->left = GRPC_SLICE_LENGTH(*next);
            continue;
        }
        size_t part = MU_MIN(count, in->left);
        if (out)
            out = mempcpy(out, in->at, part);
        in->at += part;
        in->left -= part;
        count -= part;
    }
    return true;
}

static bool read_bytes(pb_istream_t *stream, pb_byte_t *out, size_t count) {
    return advance(stream->state, out, count);
}

/* Doubles, since an array that is not packed arrives a number at a time. */
static bool make_room(mu_payload_field *field, size_t used, size_t more) {
    if (*field->blob && used + more <= field->capacity)
        return true;
    mu_blob *larger = NULL;
    field->capacity = MU_MAX(used + more, 2 * used);
    if (mu_failed(mu_blob_create(field->capacity, &larger)))
        return false;
    if (*field->blob)
        memcpy(larger->data, (*field->blob)->data, used);
    mu_blob_release(*field->blob);
    *field->blob = larger;
    return true;
}

/* nanopb has checked that the field's bytes have really arrived. */
static bool receive_blob(pb_istream_t *stream, const pb_field_t *descriptor, void **argument) {
    (void)descriptor;
    mu_payload_field *field = *argument;
    size_t used = *field->blob ? (*field->blob)->size : 0;
    size_t more = stream->bytes_left;
    if (!make_room(field, used, more))
        PB_RETURN_ERROR(stream, "out of memory");
    (*field->blob)->size = used + more;
    return pb_read(stream, (*field->blob)->data + used, more);
}

pb_callback_t mu_payload_receiver(mu_payload_field *field) {
    return (pb_callback_t){.funcs.decode = receive_blob, .arg = field};
}

mu_status mu_payload_decode(const pb_msgdesc_t *fields, grpc_byte_buffer *bytes, void *message) {
    reader state = {0};
    if (!grpc_byte_buffer_reader_init(&state.slices, bytes))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message cannot be read");
    pb_istream_t stream = {
        .callback = read_bytes, .state = &state, .bytes_left = grpc_byte_buffer_length(bytes)};
    bool decoded = pb_decode_ex(&stream, fields, message, PB_DECODE_NOINIT);
    grpc_byte_buffer_reader_destroy(&state.slices);
    if (!decoded)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message is malformed: %s", PB_GET_ERROR(&stream));
    return MU_OK;
}

static bool locate(pb_istream_t *stream, const pb_field_t *descriptor, void **argument) {
    (void)descriptor;
    reader *in = stream->state;
    mu_payload_place *place = *argument;
    *place = (mu_payload_place){in->offset, stream->bytes_left};
    stream->bytes_left = 0;
    return advance(in, NULL, place->size);
}

pb_callback_t mu_payload_locator(mu_payload_place *place) {
    return (pb_callback_t){.funcs.decode = locate, .arg = place};
}

struct mu_unread {
    grpc_byte_buffer *bytes;
    reader in;
    size_t size;
};

mu_status mu_payload_keep(grpc_byte_buffer *bytes, mu_payload_place place, mu_unread **out) {
    MU_TRY(MU_NEW(*out));
    mu_unread *field = *out;
    field->bytes = grpc_byte_buffer_copy(bytes); /* shares the slices */
    field->size = place.size;
    if (!grpc_byte_buffer_reader_init(&field->in.slices, field->bytes) ||
        !advance(&field->in, NULL, place.offset))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message cannot be read");
    return MU_OK;
}

size_t mu_unread_size(const mu_unread *field) {
    return field ? field->size : 0;
}

bool mu_unread_take(mu_unread *field, void *out, size_t size) {
    if (!field || size > field->size)
        return size == 0;
    field->size -= size;
    return advance(&field->in, out, size);
}

void mu_unread_release(mu_unread *field) {
    if (!field)
        return;
    grpc_byte_buffer_reader_destroy(&field->in.slices);
    grpc_byte_buffer_destroy(field->bytes);
    free(field);
}
