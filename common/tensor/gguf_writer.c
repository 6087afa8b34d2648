#include "tensor/gguf_writer.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define APPEND(buffer, type, value) mu_buffer_append((buffer), &(type){(value)}, sizeof(type))

enum {
    VERSION = 3
};

void mu_gguf_writer_clear(mu_gguf_writer *writer) {
    mu_buffer_clear(&writer->settings);
    mu_buffer_clear(&writer->tensors);
}

static uint64_t padding(const mu_gguf_writer *writer, uint64_t size) {
    uint32_t alignment = writer->alignment ? writer->alignment : MU_GGUF_ALIGNMENT;
    return mu_round_up(size, alignment) - size;
}

static mu_status append_counted(mu_buffer *out, const void *bytes, size_t size) {
    MU_TRY(APPEND(out, uint64_t, size));
    return mu_buffer_append(out, bytes, size);
}

static mu_status begin_setting(mu_gguf_writer *writer, mu_reader key, uint32_t type) {
    writer->setting_count++;
    MU_TRY(append_counted(&writer->settings, key.at, key.left));
    return APPEND(&writer->settings, uint32_t, type);
}

static mu_status begin_named(mu_gguf_writer *writer, const char *key, uint32_t type) {
    return begin_setting(writer, mu_reader_of(key, strlen(key)), type);
}

mu_status mu_gguf_writer_copy_setting(mu_gguf_writer *writer, const mu_gguf_setting *setting) {
    MU_TRY(begin_setting(writer, setting->key, setting->type));
    return mu_buffer_append(&writer->settings, setting->value.at, setting->value.left);
}

mu_status mu_gguf_writer_add_text(mu_gguf_writer *writer, const char *key, const char *text) {
    MU_TRY(begin_named(writer, key, MU_GGUF_TEXT));
    return append_counted(&writer->settings, text, strlen(text));
}

mu_status mu_gguf_writer_add_bytes(mu_gguf_writer *writer, const char *key, const void *bytes,
                                   size_t size) {
    MU_TRY(begin_named(writer, key, MU_GGUF_ARRAY));
    MU_TRY(APPEND(&writer->settings, uint32_t, MU_GGUF_U8));
    return append_counted(&writer->settings, bytes, size);
}

mu_status mu_gguf_writer_number_part(mu_gguf_writer *writer, uint16_t index, uint16_t parts,
                                     size_t tensors_in_all) {
    MU_TRY(begin_named(writer, "split.no", MU_GGUF_U16));
    MU_TRY(APPEND(&writer->settings, uint16_t, index));
    MU_TRY(begin_named(writer, "split.count", MU_GGUF_U16));
    MU_TRY(APPEND(&writer->settings, uint16_t, parts));
    MU_TRY(begin_named(writer, "split.tensors.count", MU_GGUF_I32));
    return APPEND(&writer->settings, int32_t, (int32_t)tensors_in_all);
}

mu_status mu_gguf_writer_add_tensor(mu_gguf_writer *writer, const mu_gguf_tensor *tensor,
                                    uint64_t *offset) {
    mu_buffer *out = &writer->tensors;
    *offset = writer->data_bytes;
    if (tensor->bytes > INT64_MAX / 2 - writer->data_bytes)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s: its shape is impossibly large", tensor->name);
    writer->tensor_count++;
    writer->data_bytes += tensor->bytes + padding(writer, tensor->bytes);
    MU_TRY(append_counted(out, tensor->name, strlen(tensor->name)));
    MU_TRY(APPEND(out, uint32_t, tensor->rank));
    MU_TRY(mu_buffer_append(out, tensor->shape, tensor->rank * sizeof *tensor->shape));
    MU_TRY(APPEND(out, uint32_t, tensor->type));
    return APPEND(out, uint64_t, *offset);
}

mu_status mu_gguf_writer_finish(const mu_gguf_writer *writer, mu_buffer *out) {
    MU_TRY(mu_buffer_append(out, "GGUF", 4));
    MU_TRY(APPEND(out, uint32_t, VERSION));
    MU_TRY(APPEND(out, uint64_t, writer->tensor_count));
    MU_TRY(APPEND(out, uint64_t, writer->setting_count));
    MU_TRY(mu_buffer_append(out, mu_buffer_data(&writer->settings), writer->settings.size));
    MU_TRY(mu_buffer_append(out, mu_buffer_data(&writer->tensors), writer->tensors.size));
    size_t zeros = (size_t)padding(writer, out->size);
    uint8_t *room = NULL;
    MU_TRY(mu_buffer_extend(out, zeros, &room));
    memset(room, 0, zeros);
    return MU_OK;
}

mu_status mu_gguf_writer_start_file(const mu_gguf_writer *writer, int fd, uint64_t *data_start) {
    MU_SCOPED(mu_buffer_clear) mu_buffer header = {0};
    MU_TRY(mu_gguf_writer_finish(writer, &header));
    *data_start = header.size;
    if (ftruncate(fd, (off_t)(header.size + writer->data_bytes)) != 0)
        return MU_ERRNO(errno, "cannot set its size");
    return mu_file_write_at(fd, 0, header.size, mu_buffer_data(&header));
}
