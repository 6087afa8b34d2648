/* Writes a safetensors file from start to end, and holds none of its data: declare the tensors,
 * begin, write their bytes in the same order, and finish. Messages lack the path. */
#ifndef MU_TENSOR_SAFETENSORS_WRITER_H
#define MU_TENSOR_SAFETENSORS_WRITER_H

#include <muster/tensor.h>

#include "tensor/checksum.h"

/* For one thread at a time. After a failure it can only be destroyed. */
typedef struct mu_safetensors_writer mu_safetensors_writer;

/* Borrows `fd`, an empty file. */
MU_MUST_USE mu_status mu_safetensors_writer_create(int fd, mu_safetensors_writer **out);
void mu_safetensors_writer_destroy(mu_safetensors_writer *writer);
MU_DEFINE_DROP(mu_safetensors_writer, mu_safetensors_writer_destroy);

/* Adds to the file's __metadata__. Both are UTF-8. */
MU_MUST_USE mu_status mu_safetensors_annotate(mu_safetensors_writer *writer, const char *key,
                                              const char *value);

/* Copies all but the data. The format has no padding between tensors, so declare wider types first:
 * a tensor that would not be aligned is refused. */
MU_MUST_USE mu_status mu_safetensors_declare(mu_safetensors_writer *writer,
                                             const mu_tensor *tensor);

MU_MUST_USE mu_status mu_safetensors_begin(mu_safetensors_writer *writer);

/* The bytes may be cut anywhere. */
MU_MUST_USE mu_status mu_safetensors_write(mu_safetensors_writer *writer, const void *bytes,
                                           size_t size);

/* Fails unless as much was written as was declared. Does not flush the file. */
MU_MUST_USE mu_status mu_safetensors_finish(const mu_safetensors_writer *writer, mu_file_seal *out);

#endif
