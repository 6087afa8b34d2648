/* A checkpoint's identity: the same wherever it lies and however it is sharded or laid out, and
 * different once its experts have been trained further.
 *
 * It is identity, not integrity. It covers the manifest and a small sample of each expert's
 * matrices, so it finds neither damage between the samples nor a forgery. */
#ifndef MU_TENSOR_FINGERPRINT_H
#define MU_TENSOR_FINGERPRINT_H

#include "tensor/expert_map.h"

/* Sets `manifest->fingerprint` from the rest of the manifest and the weights in `map`. */
MU_MUST_USE mu_status mu_fingerprint_take(const mu_expert_map *map, mu_manifest *manifest);

/* Whether `text`, which may come from a peer, has the form of one. */
MU_MUST_USE mu_status mu_fingerprint_check(const char *text);

#endif
