/* A checkpoint's JSON files, as Python writes them and as editors save them. */
#ifndef MU_TENSOR_JSON_H
#define MU_TENSOR_JSON_H

#include <jansson.h>

#include "base/memory.h"
#include "base/strings.h"

MU_DEFINE_DROP(json_t, json_decref);

/* Reads the object in the file `name`, of at most `limit` bytes. Every number in it is a real,
 * since Python's integers have no bound. The caller releases `*out`. */
MU_MUST_USE mu_status mu_json_read(const mu_strings *roots, const char *folder, const char *name,
                                   size_t limit, json_t **out);

/* DATA_LOSS if a file that starts with these bytes is a Git LFS pointer. */
MU_MUST_USE mu_status mu_refuse_lfs_pointer(const void *start, size_t size);

#endif
