/* Finding a checkpoint under the folders that an operator allowed with --model-dir. */
#ifndef MU_TENSOR_CATALOG_H
#define MU_TENSOR_CATALOG_H

#include "tensor/checkpoint.h"

/* Each field may be NULL or empty. */
typedef struct mu_catalog_query {
    /* A folder or a GGUF file: absolute, or relative to a root. Or "org/name" in a Hugging Face
     * cache under a root, perhaps with a path in its snapshot. With a fingerprint it is only the
     * first place to look. */
    const char *path;
    /* Has the roots searched for this very checkpoint. */
    const char *fingerprint;
    /* Must match. With neither of the above, picks the roots' only checkpoint of this type. */
    const char *model_type;
    uint32_t quantize; /* as for mu_checkpoint_open; the fingerprint covers it */
} mu_catalog_query;

/* PERMISSION_DENIED for a path outside `roots`, whether or not it exists. A fingerprint that is not
 * found is FAILED_PRECONDITION if another checkpoint has the name, and otherwise NOT_FOUND. */
MU_MUST_USE mu_status mu_catalog_open(const mu_strings *roots, const mu_catalog_query *query,
                                      mu_checkpoint **out);

#endif
