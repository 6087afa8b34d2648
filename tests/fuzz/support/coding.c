#include "support/coding.h"

#include <grpc/byte_buffer_reader.h>
#include <stdlib.h>

#include "rpc/core.h"
#include "support/input.h"

static grpc_byte_buffer *cut_into_slices(mu_reader bytes, size_t slice_bytes) {
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
    for (size_t done = 0; done < bytes.left; done += slice_bytes)
        /* The usual function would join small slices. */
        grpc_slice_buffer_add_indexed(
            &buffer->data.raw.slice_buffer,
            grpc_slice_from_copied_buffer((const char *)bytes.at + done,
                                          MU_MIN(slice_bytes, bytes.left - done)));
    return buffer;
}

static void add_slices(mu_buffer *out, grpc_byte_buffer *buffer) {
    grpc_byte_buffer_reader reader;
    CHECK(grpc_byte_buffer_reader_init(&reader, buffer));
    for (grpc_slice *slice; grpc_byte_buffer_reader_peek(&reader, &slice);)
        add_bytes(out, GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice));
    grpc_byte_buffer_reader_destroy(&reader);
}

static mu_status encode_verbatim(const void *message, grpc_byte_buffer **out) {
    *out = cut_into_slices(contents_of(message), MU_MIB);
    return MU_OK;
}

static mu_status decode_verbatim(const mu_codec *codec, grpc_byte_buffer *bytes, void **out) {
    (void)codec;
    mu_buffer *message = NULL;
    MU_TRY(MU_NEW(message));
    add_slices(message, bytes);
    *out = message;
    return MU_OK;
}

static void release_verbatim(void *message) {
    mu_buffer_clear(message);
    free(message);
}

const mu_codec verbatim_codec = {
    .encode = encode_verbatim, .decode = decode_verbatim, .release = release_verbatim};

void add_encoded(mu_buffer *out, const mu_codec *codec, const void *message) {
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *buffer = NULL;
    MUST(codec->encode(message, &buffer));
    add_slices(out, buffer);
}

mu_status decode_sliced(const mu_codec *codec, mu_reader bytes, size_t slice_bytes, void **out) {
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *buffer = cut_into_slices(bytes, slice_bytes);
    return codec->decode(codec, buffer, out);
}
