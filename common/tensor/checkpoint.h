/* A Hugging Face safetensors folder or a GGUF model, seen as experts. */
#ifndef MU_TENSOR_CHECKPOINT_H
#define MU_TENSOR_CHECKPOINT_H

#include "base/memory.h"
#include "base/strings.h"
#include "tensor/manifest.h"

/* Once open, it is safe to read from any number of threads. */
typedef struct mu_checkpoint mu_checkpoint;

/* Reads the configuration and every header, and checks that each expert is there, whole. Opens
 * only files that the folders `roots` permit (see roots.h). `quantize` is the bits to which
 * floats are turned as they are read, or 0; the manifest has the formats that result. */
MU_MUST_USE mu_status mu_checkpoint_open(const mu_strings *roots, const char *path,
                                         uint32_t quantize, mu_checkpoint **out);

/* Accepts NULL. */
void mu_checkpoint_close(mu_checkpoint *checkpoint);
MU_DEFINE_DROP(mu_checkpoint, mu_checkpoint_close);

const mu_manifest *mu_checkpoint_manifest(const mu_checkpoint *checkpoint);

/* Its folder, resolved; and the file's name if it is GGUF. */
const char *mu_checkpoint_path(const mu_checkpoint *checkpoint);

/* "org/name" for a snapshot in a Hugging Face cache, otherwise the folder's or the file's name. One
 * that is quantised while loading ends in "-q8" or "-q4". */
const char *mu_checkpoint_name(const mu_checkpoint *checkpoint);

/* Whether its files have experts in FP8. The manifest has only what those are turned into. */
bool mu_checkpoint_has_fp8(const mu_checkpoint *checkpoint);

/* The fewest rows of a sparse layer that are worth a read. */
uint32_t mu_checkpoint_strip_rows(const mu_checkpoint *checkpoint, uint32_t layer);

/* Reads `row_count` rows of one part from `first_row` on, in the manifest's format. */
MU_MUST_USE mu_status mu_checkpoint_read(const mu_checkpoint *checkpoint, uint32_t layer,
                                         uint32_t expert, mu_part part, uint32_t first_row,
                                         uint32_t row_count, void *out);

#endif
