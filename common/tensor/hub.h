/* The layout of a Hugging Face cache:
 *
 *     CACHE/models--ORG--NAME/refs/main            holds a revision
 *     CACHE/models--ORG--NAME/snapshots/REVISION/  holds links to ../../blobs/
 *     CACHE/models--ORG--NAME/blobs/               holds files, or links to CACHE/blobs/
 */
#ifndef MU_TENSOR_HUB_H
#define MU_TENSOR_HUB_H

#include "base/path.h"
#include "base/strings.h"

/* Where the cache is by default, under a home folder. */
#define MU_HUB_UNDER_HOME ".cache/huggingface/hub"

/* What comes between a repository and a revision. */
#define MU_HUB_SNAPSHOTS "/snapshots/"

/* Whether the last part of `folder` is named like a repository. */
bool mu_hub_is_repository(const char *folder);

/* The folder of the model "org/name" in `cache`. */
MU_MUST_USE mu_status mu_hub_repository(const char *cache, const char *model, mu_path *out);

/* "org/name" for a repository or a snapshot, otherwise the last part of `folder`. */
mu_path mu_hub_model_name(const char *folder);

/* Whether `link` is a snapshot's link to a blob of its own repository. The folder of `link` must be
 * resolved, and `target` is what `link` resolves to. */
bool mu_hub_is_own_blob(const char *link, const char *target);

/* Adds the folder in which huggingface_hub keeps this user's downloads. */
MU_MUST_USE mu_status mu_hub_add_cache(mu_strings *dirs);

#endif
