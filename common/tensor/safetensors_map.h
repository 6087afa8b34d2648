/* Finding the experts in a folder of safetensors files. */
#ifndef MU_TENSOR_SAFETENSORS_MAP_H
#define MU_TENSOR_SAFETENSORS_MAP_H

#include "tensor/config.h"
#include "tensor/expert_map.h"

/* Reads every header, and succeeds only if they hold each expert that `config` describes. Sets the
 * manifest's formats. The caller clears `out`, even after a failure. */
MU_MUST_USE mu_status mu_safetensors_map_read(const mu_strings *roots, const char *folder,
                                              mu_config *config, mu_expert_map *out);

#endif
