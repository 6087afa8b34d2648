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

/* Strict JSON, with integers kept whole and no key twice. INVALID_ARGUMENT only if the text is at
 * fault. The caller releases `*out`. */
MU_MUST_USE mu_status mu_json_parse(const char *text, size_t size, json_t **out);

/* Takes `value`, which is NULL if making it ran out of memory. */
MU_MUST_USE mu_status mu_json_put(json_t *object, const char *key, json_t *value);

/* A list of sizes, each below 2^63. NULL if memory runs out. The caller releases it. */
json_t *mu_json_of_sizes(const uint64_t *sizes, size_t count);

/* False unless `list`, which may be NULL, is such a list of at most `most`. */
bool mu_json_take_sizes(const json_t *list, size_t most, uint64_t *out, size_t *count);

/* DATA_LOSS if a file that starts with these bytes is a Git LFS pointer. */
MU_MUST_USE mu_status mu_refuse_lfs_pointer(const void *start, size_t size);

#endif
