/* Laying out a GGUF file, and writing its header. */
#ifndef MU_TENSOR_GGUF_WRITER_H
#define MU_TENSOR_GGUF_WRITER_H

#include "base/buffer.h"
#include "tensor/gguf.h"

/* Zeroed is empty, and has the usual alignment. */
typedef struct mu_gguf_writer {
    mu_buffer settings, tensors;
    uint64_t setting_count, tensor_count;
    uint32_t alignment;
    uint64_t data_bytes; /* so far, padding included */
} mu_gguf_writer;

void mu_gguf_writer_clear(mu_gguf_writer *writer);

MU_MUST_USE mu_status mu_gguf_writer_copy_setting(mu_gguf_writer *writer,
                                                  const mu_gguf_setting *setting);
MU_MUST_USE mu_status mu_gguf_writer_add_text(mu_gguf_writer *writer, const char *key,
                                              const char *text);
MU_MUST_USE mu_status mu_gguf_writer_add_bytes(mu_gguf_writer *writer, const char *key,
                                               const void *bytes, size_t size);

/* The settings that make it part `index`, from 0, of a model in `parts` files. */
MU_MUST_USE mu_status mu_gguf_writer_number_part(mu_gguf_writer *writer, uint16_t index,
                                                 uint16_t parts, size_t tensors_in_all);

/* Puts it after the others, whatever its own offset. `*offset` is from the end of the header. */
MU_MUST_USE mu_status mu_gguf_writer_add_tensor(mu_gguf_writer *writer,
                                                const mu_gguf_tensor *tensor, uint64_t *offset);

/* Appends the header, with its padding, to an empty buffer. */
MU_MUST_USE mu_status mu_gguf_writer_finish(const mu_gguf_writer *writer, mu_buffer *out);

/* Writes it to an empty file, which gets its whole size. `*data_start` is the header's. */
MU_MUST_USE mu_status mu_gguf_writer_start_file(const mu_gguf_writer *writer, int fd,
                                                uint64_t *data_start);

#endif
