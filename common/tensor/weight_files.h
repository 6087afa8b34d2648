/* Which files of a folder hold its checkpoint's weights. */
#ifndef MU_TENSOR_WEIGHT_FILES_H
#define MU_TENSOR_WEIGHT_FILES_H

#include "base/path.h"
#include "base/strings.h"

enum {
    MU_MAX_SHARDS = 16384
};

/* Adds their names to `out`, chosen as transformers would. `named` is the file or index that
 * config.json asks for, or is empty. `folder` is one that mu_roots_folder gave. */
MU_MUST_USE mu_status mu_weight_files_list(const mu_strings *roots, const char *folder,
                                           const char *named, mu_strings *out);

/* The name of the folder's only GGUF model; empty if it has none, or has safetensors. */
MU_MUST_USE mu_status mu_weight_files_find_gguf(const char *folder, mu_path *out);

/* UNIMPLEMENTED if the folder has weights, and only in some other format. */
MU_MUST_USE mu_status mu_weight_files_check_format(const char *folder);

#endif
