#include "tensor/checkpoint.h"

#include <malloc.h>

#include "tensor/expert_map.h"
#include "tensor/fingerprint.h"
#include "tensor/hub.h"
#include "tensor/roots.h"
#include "tensor/weight_files.h"

struct mu_checkpoint {
    mu_path folder;
    mu_path name;
    mu_config config;
    mu_expert_map map;
};

static mu_status read_config(const mu_strings *roots, const char *folder, mu_config *out) {
    mu_status status = mu_config_read(roots, folder, out);
    if (status.code != MU_NOT_FOUND)
        return status;
    MU_TRY(mu_weight_files_check_format(folder));
    return MU_ERROR(MU_NOT_FOUND, "%s is not a model's folder: it has no " MU_CONFIG_FILE, folder);
}

mu_status mu_checkpoint_open(const mu_strings *roots, const char *folder, mu_checkpoint **out) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_TRY(MU_NEW(checkpoint));
    MU_TRY(mu_roots_folder(roots, folder, &checkpoint->folder));
    const char *resolved = checkpoint->folder.text;
    checkpoint->name = mu_hub_model_name(resolved);
    MU_TRY(read_config(roots, resolved, &checkpoint->config));
    MU_TRY(mu_expert_map_read(roots, resolved, &checkpoint->config, &checkpoint->map));
    MU_TRY(mu_fingerprint_take(&checkpoint->map, &checkpoint->config.manifest));
    /* A big model's JSON took tens of megabytes in small blocks, which malloc would keep. */
    malloc_trim(0);
    *out = MU_TAKE(checkpoint);
    return MU_OK;
}

void mu_checkpoint_close(mu_checkpoint *checkpoint) {
    if (checkpoint)
        mu_expert_map_clear(&checkpoint->map);
    free(checkpoint);
}

const mu_manifest *mu_checkpoint_manifest(const mu_checkpoint *checkpoint) {
    return &checkpoint->config.manifest;
}

const char *mu_checkpoint_folder(const mu_checkpoint *checkpoint) {
    return checkpoint->folder.text;
}

const char *mu_checkpoint_name(const mu_checkpoint *checkpoint) {
    return checkpoint->name.text;
}

static mu_status check_expert(const mu_manifest *manifest, uint32_t layer, uint32_t expert) {
    if (layer >= manifest->layers)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown layer %u: the model has %u", layer,
                        manifest->layers);
    if (!manifest->sparse[layer])
        return MU_ERROR(MU_INVALID_ARGUMENT, "layer %u is dense: it has no experts", layer);
    if (expert >= manifest->experts)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown expert %u: layer %u has %u", expert, layer,
                        manifest->experts);
    return MU_OK;
}

mu_status mu_checkpoint_read(const mu_checkpoint *checkpoint, uint32_t layer, uint32_t expert,
                             mu_projection projection, uint32_t first_row, uint32_t row_count,
                             void *out) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    MU_TRY(check_expert(manifest, layer, expert));
    if ((unsigned)projection >= MU_PROJECTIONS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown projection %u", (unsigned)projection);
    uint32_t rows = projection == MU_DOWN ? manifest->shape.hidden : manifest->shape.inner;
    if (first_row > rows || row_count > rows - first_row)
        return MU_ERROR(MU_OUT_OF_RANGE, "%u rows from row %u do not fit a matrix of %u", row_count,
                        first_row, rows);
    uint64_t row_bytes = mu_projection_bytes(&manifest->shape) / rows;
    const mu_matrix_place *matrix = &checkpoint->map.layers[layer][expert].matrices[projection];
    return mu_shard_read(matrix->shard, matrix->offset + first_row * row_bytes,
                         (size_t)(row_count * row_bytes), out);
}
