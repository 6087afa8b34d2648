#include "tensor/expert_map.h"

#include "base/path.h"

static const char *const slot_names[MU_SLOTS] = {
    "gate projection", "up projection", "down projection", "gate bias",   "up bias",
    "down bias",       "gate scales",   "up scales",       "down scales",
};

void mu_expert_map_clear(mu_expert_map *map) {
    for (size_t i = 0; i < map->shard_count; i++)
        mu_shard_clear(&map->shards[i]);
    free(map->shards);
    for (size_t i = 0; i < map->layer_count; i++)
        free(map->layers[i].places);
    free(map->layers);
    *map = (mu_expert_map){0};
}

static bool are_alike(const mu_field *a, const mu_field *b) {
    return a->coding == b->coding && a->format == b->format && a->grid.rows == b->grid.rows &&
           a->grid.columns == b->grid.columns;
}

static mu_status fill_slot(mu_layer_map *layer, uint64_t expert, size_t slot, mu_field field,
                           mu_grid_place at) {
    mu_grid_place *place = &layer->places[expert][slot];
    if (place->shard)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the same weights are also in %s",
                        mu_path_base(place->shard->name));
    if (layer->fields[slot].grid.rows > 0 && !are_alike(&layer->fields[slot], &field))
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "other experts of its layer have their %s in another dtype or shape",
                        slot_names[slot]);
    layer->fields[slot] = field;
    *place = at;
    return MU_OK;
}

mu_status mu_expert_map_add(mu_expert_map *map, const mu_manifest *manifest,
                            const mu_tensor_place *place, size_t slot, mu_field field,
                            mu_grid_place at) {
    if (!map->layers) {
        MU_TRY(MU_NEW_ARRAY(map->layers, manifest->layers));
        map->layer_count = manifest->layers;
    }
    mu_layer_map *layer = &map->layers[place->layer];
    if (!layer->places)
        MU_TRY(MU_NEW_ARRAY(layer->places, manifest->experts));
    uint32_t matrices = place->role->weave.matrices;
    uint64_t end = place->stacked ? manifest->experts : place->expert + 1;
    for (uint64_t expert = place->expert; expert < end; expert++) {
        for (uint32_t i = 0; i < matrices; i++)
            MU_TRY(fill_slot(layer, expert, slot + i, field,
                             (mu_grid_place){at.shard, at.offset + i * field.grid.sibling_step}));
        at.offset += matrices * mu_grid_bytes(&field.grid);
    }
    return MU_OK;
}

static bool is_needed(const mu_layer_map *layer, const mu_expert_shape *shape, size_t slot) {
    if (slot >= MU_SCALES)
        return layer->fields[slot - MU_SCALES].coding != MU_CODING_NONE;
    return slot < mu_part_count(shape);
}

mu_status mu_expert_map_complete(const mu_expert_map *map, uint32_t layer, mu_manifest *manifest) {
    const mu_layer_map *found = &map->layers[layer];
    for (uint32_t expert = 0; expert < manifest->experts; expert++) {
        for (size_t slot = 0; slot < MU_SLOTS; slot++) {
            bool needed = is_needed(found, &manifest->shape, slot);
            if (needed && !found->places[expert][slot].shard)
                return MU_ERROR(MU_NOT_FOUND, "layer %u expert %u: no file has its %s", layer,
                                expert, slot_names[slot]);
            if (!needed && found->places[expert][slot].shard)
                return MU_ERROR(MU_UNIMPLEMENTED,
                                "layer %u expert %u: a file has its %s, which it should not have",
                                layer, expert, slot_names[slot]);
        }
    }
    for (size_t i = 0; i < MU_PROJECTIONS; i++) {
        const mu_field *field = &found->fields[i];
        const mu_format formats[] = {[MU_CODING_NONE] = field->format,
                                     [MU_CODING_FP8] = MU_FORMAT_F32,
                                     [MU_CODING_FP4] = MU_MXFP4};
        if (field->coding != found->fields[MU_SCALES + i].coding)
            return MU_ERROR(MU_INVALID_ARGUMENT, "layer %u: its %s are for another type of weights",
                            layer, slot_names[MU_SCALES + i]);
        manifest->formats[layer][i] = (uint8_t)formats[field->coding];
    }
    return MU_OK;
}
