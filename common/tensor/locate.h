/* From what a user calls a model to its folder. */
#ifndef MU_TENSOR_LOCATE_H
#define MU_TENSOR_LOCATE_H

#include "base/path.h"
#include "base/strings.h"

/* `path` without slashes at its end, and without a last part that names one of a model's files. */
MU_MUST_USE mu_status mu_locate_trim(const char *path, mu_path *out);

/* Resolves any form of path that catalog.h accepts, to a folder or to a GGUF file in one. */
MU_MUST_USE mu_status mu_locate(const mu_strings *roots, const char *path, mu_path *out);

/* Whether it names a GGUF file, and not a folder that is named like one. */
bool mu_locate_is_gguf(const char *path);

/* Makes absolute a path that exists on this machine. A link to a file is not followed, since a blob
 * in a Hugging Face cache has neither the file's name nor its neighbours. */
MU_MUST_USE mu_status mu_locate_here(const char *path, mu_path *out);

#endif
