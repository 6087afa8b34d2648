/* The names of a GGUF model's files: NAME.gguf, or NAME-00001-of-00003.gguf and its like. */
#ifndef MU_TENSOR_GGUF_NAMES_H
#define MU_TENSOR_GGUF_NAMES_H

#include <stdint.h>

#include "base/path.h"

bool mu_is_gguf_name(const char *path);

typedef struct mu_gguf_name {
    mu_path stem;         /* with the folder, if it had one */
    uint32_t part, parts; /* from 1; both 0 unless it is named as a part */
} mu_gguf_name;

/* Of a name that mu_is_gguf_name accepts. */
mu_gguf_name mu_gguf_name_parse(const char *path);

/* Whether `path` stands for a whole model: it is the only file, or the first. */
bool mu_is_first_gguf_name(const char *path);

/* The path of another part. */
MU_MUST_USE mu_status mu_gguf_name_part(const mu_gguf_name *name, uint32_t part, mu_path *out);

#endif
