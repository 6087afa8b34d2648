/* Where each expert's matrices lie in a checkpoint's files. */
#ifndef MU_TENSOR_EXPERT_MAP_H
#define MU_TENSOR_EXPERT_MAP_H

#include "tensor/config.h"
#include "tensor/shard.h"

typedef struct mu_matrix_place {
    const mu_shard *shard;
    uint64_t offset;
} mu_matrix_place;

typedef struct mu_expert_places {
    mu_matrix_place matrices[MU_PROJECTIONS];
} mu_expert_places;

/* Zeroed is empty. */
typedef struct mu_expert_map {
    mu_shard *shards;
    size_t shard_count;
    mu_expert_places *layers[MU_MAX_LAYERS]; /* by expert; NULL for a dense layer */
} mu_expert_map;

/* Reads every safetensors header, and succeeds only if they hold each expert that `config`
 * describes. Sets the manifest's formats. The caller clears `out`, even after a failure. */
MU_MUST_USE mu_status mu_expert_map_read(const mu_strings *roots, const char *folder,
                                         mu_config *config, mu_expert_map *out);
void mu_expert_map_clear(mu_expert_map *map);

/* For a reader of headers: notes the matrices of a tensor whose shape it has checked, and their
 * format; and at the end checks that a layer which has any has all. */
MU_MUST_USE mu_status mu_expert_map_add(mu_expert_map *map, mu_manifest *manifest,
                                        const mu_tensor_place *place, mu_format format,
                                        mu_matrix_place at);
MU_MUST_USE mu_status mu_expert_map_check(const mu_expert_map *map, const mu_manifest *manifest,
                                          uint32_t layer);

#endif
