#include "tensor/expert_map.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "tensor/safetensors.h"
#include "tensor/weight_files.h"

static const char *const projection_names[MU_PROJECTIONS] = {"gate", "up", "down"};

typedef struct shard_scan {
    mu_config *config;
    mu_expert_map *map;
    const mu_shard *shard;
    mu_dtype dtype; /* of the experts so far */
} shard_scan;

typedef struct shape_text {
    char text[80];
} shape_text;

static shape_text format_shape(const uint64_t *shape, size_t rank) {
    shape_text result = {""};
    for (size_t i = 0; i < rank; i++)
        mu_text_append(result.text, sizeof result.text, "%s%" PRIu64, i ? ", " : "", shape[i]);
    return result;
}

static mu_status agree_on_dtype(const mu_stored_tensor *tensor, mu_dtype *shared) {
    mu_dtype dtype = mu_dtype_named(tensor->dtype);
    /* Under any other spelling, the tensor's length has not been checked against its shape. */
    if (!mu_dtype_is_for_experts(dtype) ||
        !mu_text_equal(tensor->dtype, mu_dtype_lookup(dtype)->safetensors_name))
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "its dtype is %.32s; experts must be BF16, F16 or F32, and not quantised",
                        tensor->dtype);
    if (*shared != MU_DTYPE_NONE && *shared != dtype)
        return MU_ERROR(MU_UNIMPLEMENTED, "mixed dtypes: it is %s, but other experts are %s",
                        tensor->dtype, mu_dtype_lookup(*shared)->safetensors_name);
    *shared = dtype;
    return MU_OK;
}

static mu_status check_shape(const mu_stored_tensor *tensor, const mu_tensor_place *place,
                             const mu_manifest *manifest) {
    if (place->expert >= manifest->experts)
        return MU_ERROR(MU_INVALID_ARGUMENT, MU_CONFIG_FILE " gives a layer only %u experts",
                        manifest->experts);
    bool down = place->role->first == MU_DOWN;
    uint64_t rows = down ? manifest->shape.hidden : manifest->shape.inner;
    uint64_t columns = down ? manifest->shape.inner : manifest->shape.hidden;
    const uint64_t stack[] = {manifest->experts, rows * place->role->projections, columns};
    const uint64_t *shape = place->stacked ? stack : stack + 1;
    size_t rank = place->stacked ? 3 : 2;
    if (tensor->rank != rank || memcmp(tensor->shape, shape, rank * sizeof *shape) != 0)
        return MU_ERROR(
            MU_INVALID_ARGUMENT, "its shape is [%s], but " MU_CONFIG_FILE " calls for [%s]",
            format_shape(tensor->shape, tensor->rank).text, format_shape(shape, rank).text);
    return MU_OK;
}

mu_status mu_expert_map_add(mu_expert_map *map, mu_manifest *manifest, const mu_tensor_place *place,
                            mu_format format, mu_matrix_place at) {
    const mu_tensor_role *role = place->role;
    mu_expert_places **layer = &map->layers[place->layer];
    if (!*layer)
        MU_TRY(MU_NEW_ARRAY(*layer, manifest->experts));
    uint64_t bytes =
        mu_format_size(format, (uint64_t)manifest->shape.hidden * manifest->shape.inner);
    uint64_t end = place->stacked ? manifest->experts : place->expert + 1;
    for (uint64_t expert = place->expert; expert < end; expert++) {
        for (uint32_t i = role->first; i < role->first + role->projections; i++) {
            mu_matrix_place *matrix = &(*layer)[expert].matrices[i];
            if (matrix->shard)
                return MU_ERROR(MU_INVALID_ARGUMENT, "the same weights are also in %s",
                                mu_path_base(matrix->shard->name));
            *matrix = at;
            at.offset += bytes;
            manifest->formats[place->layer][i] = (uint8_t)format;
        }
    }
    return MU_OK;
}

mu_status mu_expert_map_check(const mu_expert_map *map, const mu_manifest *manifest,
                              uint32_t layer) {
    for (uint32_t expert = 0; expert < manifest->experts; expert++)
        for (size_t i = 0; i < MU_PROJECTIONS; i++)
            if (!map->layers[layer][expert].matrices[i].shard)
                return MU_ERROR(MU_NOT_FOUND, "layer %u expert %u: no file has its %s projection",
                                layer, expert, projection_names[i]);
    return MU_OK;
}

static mu_status visit_tensor(void *context, const mu_stored_tensor *tensor) {
    shard_scan *scan = context;
    mu_manifest *manifest = &scan->config->manifest;
    mu_tensor_place place;
    /* Like transformers, pass over layers that the config leaves out, such as a prediction head. */
    if (!mu_family_place(scan->config->family, tensor->name, &place) ||
        place.layer >= manifest->layers || !manifest->sparse[place.layer])
        return MU_OK;
    MU_TRY(agree_on_dtype(tensor, &scan->dtype));
    MU_TRY(check_shape(tensor, &place, manifest));
    return mu_expert_map_add(scan->map, manifest, &place, (mu_format)scan->dtype,
                             (mu_matrix_place){scan->shard, tensor->offset});
}

static mu_status scan_shard(const mu_strings *roots, const char *folder, const char *name,
                            shard_scan *scan, mu_shard *out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(mu_shard_find(roots, folder, name, out, &fd));
    scan->shard = out;
    return mu_within(mu_safetensors_scan(fd, out->size, visit_tensor, scan), "%s", out->name);
}

static mu_status check_layer(const mu_config *config, const mu_expert_map *map, uint32_t layer) {
    if (!map->layers[layer])
        return MU_ERROR(MU_NOT_FOUND,
                        "layer %u is sparse in " MU_CONFIG_FILE
                        ", but has no experts: there is no tensor like model.layers.%u.%s",
                        layer, layer, config->family->layouts[0]->roles[0].name);
    return mu_expert_map_check(map, &config->manifest, layer);
}

mu_status mu_expert_map_read(const mu_strings *roots, const char *folder, mu_config *config,
                             mu_expert_map *out) {
    MU_SCOPED(mu_strings_clear) mu_strings names = {0};
    MU_TRY(mu_weight_files_list(roots, folder, config->weights, &names));
    MU_TRY(MU_NEW_ARRAY(out->shards, names.count));
    out->shard_count = names.count;
    shard_scan scan = {.config = config, .map = out};
    for (size_t i = 0; i < names.count; i++)
        MU_TRY(scan_shard(roots, folder, names.items[i], &scan, &out->shards[i]));
    for (uint32_t layer = 0; layer < config->manifest.layers; layer++)
        if (config->manifest.sparse[layer])
            MU_TRY(mu_within(check_layer(config, out, layer), "%s", folder));
    return MU_OK;
}

void mu_expert_map_clear(mu_expert_map *map) {
    for (size_t i = 0; i < map->shard_count; i++)
        mu_shard_clear(&map->shards[i]);
    free(map->shards);
    for (size_t i = 0; i < MU_COUNT(map->layers); i++)
        free(map->layers[i]);
    *map = (mu_expert_map){0};
}
