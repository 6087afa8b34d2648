/* A bounded walk that finds the model folders under a root. */
#ifndef MU_TENSOR_SEARCH_H
#define MU_TENSOR_SEARCH_H

#include "base/strings.h"

enum {
    MU_SEARCH_DEPTH = 8,        /* of folders under a root */
    MU_SEARCH_ENTRIES = 200000, /* files and folders, for each root */
};

/* Returns true to end the search. */
typedef bool mu_folder_visitor(void *context, const char *folder);

/* Visits each folder that has a config.json and each GGUF model, the shallowest first. `root` must
 * be resolved. Links to folders are not followed: what they may permissibly lead to is under a root
 * anyway. Sets `*cut_short` if a limit left folders unseen. */
MU_MUST_USE mu_status mu_search(const char *root, mu_folder_visitor *visit, void *context,
                                bool *cut_short);

#endif
