#include "tensor/safetensors_writer.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/dtype.h"
#include "tensor/json.h"
#include "tensor/safetensors.h"

#define DATA_ALIGNMENT 8

struct mu_safetensors_writer {
    int fd;
    json_t *header;
    mu_hasher *hasher;
    uint64_t data_bytes; /* that were declared */
    uint64_t data_start;
    uint64_t written;
};

mu_status mu_safetensors_writer_create(int fd, mu_safetensors_writer **out) {
    MU_SCOPED(mu_safetensors_writer_drop) mu_safetensors_writer *writer = NULL;
    MU_TRY(MU_NEW(writer));
    writer->fd = fd;
    MU_TRY(mu_allocated(writer->header = json_pack("{s:{}}", MU_SAFETENSORS_METADATA)));
    MU_TRY(mu_hasher_create(&writer->hasher));
    *out = MU_TAKE(writer);
    return MU_OK;
}

void mu_safetensors_writer_destroy(mu_safetensors_writer *writer) {
    json_decref(writer->header);
    mu_hasher_drop(&writer->hasher);
    free(writer);
}

mu_status mu_safetensors_annotate(mu_safetensors_writer *writer, const char *key,
                                  const char *value) {
    return mu_json_put(json_object_get(writer->header, MU_SAFETENSORS_METADATA), key,
                       json_string(value));
}

static mu_status declare(mu_safetensors_writer *writer, const mu_tensor *tensor) {
    const mu_dtype_info *type = mu_dtype_lookup(tensor->dtype);
    if (!type || !type->safetensors_name)
        return MU_ERROR(MU_INVALID_ARGUMENT, "safetensors has no type for it");
    if (json_object_get(writer->header, tensor->name))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the name is taken");
    if (writer->data_bytes % type->bytes != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it would not be aligned");
    uint64_t bytes = 0;
    int64_t end = 0;
    if (!mu_shape_measure(tensor->shape, tensor->rank, type->bytes, &bytes) ||
        __builtin_add_overflow(writer->data_bytes, bytes, &end))
        return MU_ERROR(MU_INVALID_ARGUMENT, "no file can hold it");
    json_t *entry = json_pack("{s:s, s:o, s:[I,I]}", "dtype", type->safetensors_name, "shape",
                              mu_json_of_sizes(tensor->shape, tensor->rank), "data_offsets",
                              (json_int_t)writer->data_bytes, (json_int_t)end);
    writer->data_bytes = (uint64_t)end;
    return mu_json_put(writer->header, tensor->name, entry);
}

mu_status mu_safetensors_declare(mu_safetensors_writer *writer, const mu_tensor *tensor) {
    return mu_within(declare(writer, tensor), "tensor '%.120s'", tensor->name);
}

mu_status mu_safetensors_begin(mu_safetensors_writer *writer) {
    MU_SCOPED(mu_free_drop) char *text = json_dumps(writer->header, JSON_COMPACT);
    MU_TRY(mu_allocated(text));
    size_t length = strlen(text);
    size_t padding = mu_round_up(length, DATA_ALIGNMENT) - length;
    if (length + padding > MU_MAX_HEADER_BYTES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the header would take more than %s",
                        mu_format_bytes(MU_MAX_HEADER_BYTES).text);
    uint64_t prefix = htole64(length + padding);
    writer->data_start = sizeof prefix + length + padding;
    MU_TRY(mu_safetensors_write(writer, &prefix, sizeof prefix));
    MU_TRY(mu_safetensors_write(writer, text, length));
    return mu_safetensors_write(writer, "        ", padding);
}

mu_status mu_safetensors_write(mu_safetensors_writer *writer, const void *bytes, size_t size) {
    mu_hasher_add(writer->hasher, bytes, size);
    MU_TRY(mu_file_write_at(writer->fd, writer->written, size, bytes));
    writer->written += size;
    return MU_OK;
}

mu_status mu_safetensors_finish(const mu_safetensors_writer *writer, mu_file_seal *out) {
    uint64_t given = writer->written - writer->data_start;
    if (given != writer->data_bytes)
        return MU_ERROR(MU_INTERNAL, "%" PRIu64 " bytes were declared, and %" PRIu64 " written",
                        writer->data_bytes, given);
    *out = (mu_file_seal){writer->written, mu_hasher_checksum(writer->hasher)};
    return MU_OK;
}
