/* Finding the experts of a GGUF model, which may be split over several files. */
#ifndef MU_TENSOR_GGUF_MAP_H
#define MU_TENSOR_GGUF_MAP_H

#include "tensor/expert_map.h"

/* `name` is that of any of its files, in a folder that mu_roots_folder gave. Fills in all of the
 * manifest but the fingerprint. The caller clears `out`, even after a failure. */
MU_MUST_USE mu_status mu_gguf_map_read(const mu_strings *roots, const char *folder,
                                       const char *name, mu_manifest *manifest, mu_expert_map *out);

#endif
