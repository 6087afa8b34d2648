/* Finding the experts of a GGUF model, which may be split over several files. */
#ifndef MU_TENSOR_GGUF_MAP_H
#define MU_TENSOR_GGUF_MAP_H

#include "tensor/expert_map.h"

/* `name` is that of any of its files, in a folder that mu_roots_folder gave. Fills in all of the
 * manifest but the fingerprint. The caller clears `out`, even after a failure. */
MU_MUST_USE mu_status mu_gguf_map_read(const mu_strings *roots, const char *folder,
                                       const char *name, mu_manifest *manifest, mu_expert_map *out);

/* Whether it belongs to the experts of one of the first `layers`. */
bool mu_gguf_is_expert(const char *tensor_name, uint32_t layers);

/* The setting that a stripped file has. */
#define MU_STRIPPED_KEY "muster.fingerprint"

#endif
