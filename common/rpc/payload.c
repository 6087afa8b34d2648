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

bool mu_payload_write(pb_ostream_t *stream, mu_blob *blob, size_t offset, size_t size) {
    writer *out = stream->state;
    uint8_t *bytes = blob->data + offset;
    bool measuring = !stream->callback;
    if (measuring || size < sizeof out->staged / 2)
        return pb_write(stream, bytes, size);
    flush_staged(out);
    grpc_slice_buffer_add(
        out->slices, grpc_slice_new_with_user_data(bytes, size, release_blob, mu_blob_share(blob)));
    stream->bytes_written += size;
    return true;
}

static bool send_blob(pb_ostream_t *stream, const pb_field_t *field, void *const *argument) {
    mu_blob *blob = *argument;
    if (!blob || blob->size == 0)
        return true;
    return pb_encode_tag(stream, PB_WT_STRING, field->tag) &&
           pb_encode_varint(stream, blob->size) && mu_payload_write(stream, blob, 0, blob->size);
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
    grpc_slice *slice;
    const uint8_t *at;
    size_t left; /* of that slice */
} reader;

static bool find_bytes(reader *in) {
    while (in->left == 0) {
        if (!grpc_byte_buffer_reader_peek(&in->slices, &in->slice))
            return false;
        in->at = GRPC_SLICE_START_PTR(*in->slice);
        in->left = GRPC_SLICE_LENGTH(*in->slice);
    }
    return true;
}

/* Skips them if `out` is NULL. */
static bool advance(reader *in, uint8_t *out, size_t count) {
    while (count > 0) {
        if (!find_bytes(in))
            return false;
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
        return MU_ERROR(MU_INVALID_ARGUMENT, "the message is malformed: %s",
                        stream.errmsg ? stream.errmsg : "a field has the wrong wire type");
    return MU_OK;
}

/* nanopb hands a number to a callback in a stream of its own, which has no reader. */
static bool is_of_bytes(const pb_istream_t *stream) {
    return stream->callback == read_bytes;
}

bool mu_payload_skip(pb_istream_t *stream) {
    size_t size = stream->bytes_left;
    if (!is_of_bytes(stream))
        PB_RETURN_ERROR(stream, "wrong wire type");
    stream->bytes_left = 0;
    return advance(stream->state, NULL, size);
}

static bool skip_field(pb_istream_t *stream, const pb_field_t *descriptor, void **argument) {
    (void)descriptor, (void)argument;
    return mu_payload_skip(stream);
}

pb_callback_t mu_payload_skipper(void) {
    return (pb_callback_t){.funcs.decode = skip_field};
}

/* Each slice is let go as soon as it has been read. */
struct mu_unread {
    grpc_slice_buffer slices;
};

bool mu_payload_keep(pb_istream_t *stream, mu_unread **out) {
    if (!is_of_bytes(stream))
        PB_RETURN_ERROR(stream, "wrong wire type");
    mu_unread_release(*out);
    if (mu_failed(MU_NEW(*out)))
        PB_RETURN_ERROR(stream, "out of memory");
    grpc_slice_buffer_init(&(*out)->slices);
    for (reader *in = stream->state; stream->bytes_left > 0;) {
        if (!find_bytes(in))
            return false;
        size_t begin = GRPC_SLICE_LENGTH(*in->slice) - in->left;
        size_t part = MU_MIN(stream->bytes_left, in->left);
        grpc_slice_buffer_add(&(*out)->slices, grpc_slice_sub(*in->slice, begin, begin + part));
        in->at += part;
        in->left -= part;
        stream->bytes_left -= part;
    }
    return true;
}

static bool keep_field(pb_istream_t *stream, const pb_field_t *descriptor, void **argument) {
    (void)descriptor;
    return mu_payload_keep(stream, *argument);
}

pb_callback_t mu_payload_keeper(mu_unread **out) {
    return (pb_callback_t){.funcs.decode = keep_field, .arg = out};
}

size_t mu_unread_size(const mu_unread *field) {
    return field ? field->slices.length : 0;
}

bool mu_unread_take(mu_unread *field, void *out, size_t size) {
    if (size == 0 || size > mu_unread_size(field))
        return size == 0;
    if (out) {
        grpc_slice_buffer_move_first_into_buffer(&field->slices, size, out);
        return true;
    }
    grpc_slice_buffer dropped;
    grpc_slice_buffer_init(&dropped);
    grpc_slice_buffer_move_first(&field->slices, size, &dropped);
    grpc_slice_buffer_destroy(&dropped);
    return true;
}

void mu_unread_release(mu_unread *field) {
    if (!field)
        return;
    grpc_slice_buffer_destroy(&field->slices);
    free(field);
}
