/* Where each expert's parts lie in a checkpoint's files, and how they are written there. */
#ifndef MU_TENSOR_EXPERT_MAP_H
#define MU_TENSOR_EXPERT_MAP_H

#include "tensor/family.h"
#include "tensor/grid.h"

/* An expert has a slot for each of its parts, and then one for the scales of each projection. */
enum {
    MU_SCALES = MU_PARTS,
    MU_SLOTS = MU_SCALES + MU_PROJECTIONS,
};

/* Weights that are codes have their scales in a slot of their own, with the same coding. */
typedef enum mu_coding {
    MU_CODING_NONE,
    MU_CODING_FP8, /* a cell is an E4M3, or the scale of a block of them */
    MU_CODING_FP4, /* a cell is 32 of E2M1, neighbours sharing a byte; or their exponent */
} mu_coding;

/* What a slot holds, in every expert of a layer. */
typedef struct mu_field {
    mu_grid grid; /* has no rows if the slot is unused */
    mu_coding coding;
    mu_format format;                   /* of a cell, unless that is codes or an exponent */
    uint32_t block_rows, block_columns; /* the weights that a scale of FP8 serves */
} mu_field;

typedef struct mu_layer_map {
    mu_field fields[MU_SLOTS];
    mu_grid_place (*places)[MU_SLOTS]; /* by expert; NULL for a dense layer */
} mu_layer_map;

/* Zeroed is empty. */
typedef struct mu_expert_map {
    mu_shard *shards;
    size_t shard_count;
    mu_layer_map *layers;
    size_t layer_count;
} mu_expert_map;

void mu_expert_map_clear(mu_expert_map *map);

/* For a reader of headers: notes a tensor whose shape it has checked. `slot` is that of the first
 * matrix in it. */
MU_MUST_USE mu_status mu_expert_map_add(mu_expert_map *map, const mu_manifest *manifest,
                                        const mu_tensor_place *place, size_t slot, mu_field field,
                                        mu_grid_place at);

static inline bool mu_expert_map_has(const mu_expert_map *map, uint32_t layer) {
    return layer < map->layer_count && map->layers[layer].places;
}

/* Checks that the experts of a layer which it has are whole, and gives the layer its formats: those
 * in which mu_decode_rows delivers it. */
MU_MUST_USE mu_status mu_expert_map_complete(const mu_expert_map *map, uint32_t layer,
                                             mu_manifest *manifest);

#endif
