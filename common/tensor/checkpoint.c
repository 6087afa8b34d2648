#include "tensor/checkpoint.h"

#include <malloc.h>

#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/fingerprint.h"
#include "tensor/gguf_map.h"
#include "tensor/gguf_names.h"
#include "tensor/hub.h"
#include "tensor/locate.h"
#include "tensor/quantize.h"
#include "tensor/roots.h"
#include "tensor/safetensors_map.h"
#include "tensor/weight_files.h"

/* Makes each read of a transposed matrix a few kilobytes. */
#define TRANSPOSED_STRIP_ROWS 1024

struct mu_checkpoint {
    mu_path path;
    mu_path name;
    mu_manifest stored, loaded; /* they differ in formats, if it is quantised while loading */
    mu_expert_map map;
};

static mu_status read_gguf(const mu_strings *roots, const char *folder, const char *name,
                           mu_checkpoint *out) {
    MU_TRY(mu_path_format(&out->path, "%s/%s", mu_text_equal(folder, "/") ? "" : folder, name));
    out->name = mu_gguf_name_parse(name).stem;
    return mu_gguf_map_read(roots, folder, name, &out->stored, &out->map);
}

static mu_status read_folder(const mu_strings *roots, const char *folder, mu_checkpoint *out) {
    mu_path gguf;
    MU_TRY(mu_weight_files_find_gguf(folder, &gguf));
    if (*gguf.text)
        return read_gguf(roots, folder, gguf.text, out);
    MU_SET_TEXT(out->path.text, folder);
    out->name = mu_hub_model_name(folder);
    mu_config config;
    mu_status status = mu_config_read(roots, folder, &config);
    if (status.code == MU_NOT_FOUND) {
        MU_TRY(mu_weight_files_check_format(folder));
        return MU_ERROR(MU_NOT_FOUND, "%s is not a model's folder: it has no " MU_CONFIG_FILE,
                        folder);
    }
    MU_TRY(status);
    MU_TRY(mu_safetensors_map_read(roots, folder, &config, &out->map));
    out->stored = config.manifest;
    return MU_OK;
}

/* FP8 is held in Q8_0 unless `target` is set. A matrix whose rows are not whole blocks stays in
 * floats. */
static mu_status plan_quantizing(const mu_expert_map *map, mu_format target,
                                 mu_manifest *manifest) {
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        for (mu_projection i = MU_GATE; i < MU_PROJECTIONS && manifest->sparse[layer]; i++) {
            uint8_t *format = &manifest->formats[layer][i];
            bool fp8 = map->layers[layer].fields[i].coding == MU_CODING_FP8;
            if (target && mu_format_is_quantized(*format))
                return MU_ERROR(MU_INVALID_ARGUMENT, "its experts are quantised already, as %s",
                                mu_formats[*format].name);
            if ((target || fp8) && mu_part_columns(&manifest->shape, i) % MU_RUN == 0)
                *format = (uint8_t)(target ? target : MU_Q8_0);
        }
    }
    return MU_OK;
}

mu_status mu_checkpoint_open(const mu_strings *roots, const char *path, uint32_t quantize,
                             mu_checkpoint **out) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    mu_path folder;
    mu_format target = MU_FORMAT_NONE;
    if (quantize)
        MU_TRY(mu_quantized_format(quantize, &target));
    MU_TRY(MU_NEW(checkpoint));
    MU_TRY(mu_locate_trim(path, &folder));
    MU_TRY(mu_roots_folder(roots, folder.text, &folder));
    MU_TRY(mu_locate_is_gguf(path) ? read_gguf(roots, folder.text, mu_path_base(path), checkpoint)
                                   : read_folder(roots, folder.text, checkpoint));
    checkpoint->stored.quantized = quantize;
    MU_TRY(mu_fingerprint_take(&checkpoint->map, &checkpoint->stored));
    checkpoint->loaded = checkpoint->stored;
    MU_TRY(mu_within(plan_quantizing(&checkpoint->map, target, &checkpoint->loaded), "%s",
                     checkpoint->path.text));
    /* A host that asks for the floats by their name must not be given these. */
    if (quantize)
        mu_text_append(checkpoint->name.text, sizeof checkpoint->name.text, "-q%u", quantize);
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
    return &checkpoint->loaded;
}

const char *mu_checkpoint_path(const mu_checkpoint *checkpoint) {
    return checkpoint->path.text;
}

const char *mu_checkpoint_name(const mu_checkpoint *checkpoint) {
    return checkpoint->name.text;
}

bool mu_checkpoint_has_fp8(const mu_checkpoint *checkpoint) {
    for (size_t layer = 0; layer < checkpoint->map.layer_count; layer++)
        for (size_t i = 0; i < MU_PROJECTIONS; i++)
            if (checkpoint->map.layers[layer].fields[i].coding == MU_CODING_FP8)
                return true;
    return false;
}

uint32_t mu_checkpoint_strip_rows(const mu_checkpoint *checkpoint, uint32_t layer) {
    const mu_grid *gate = &checkpoint->map.layers[layer].fields[MU_GATE].grid;
    return mu_grid_is_transposed(gate) ? TRANSPOSED_STRIP_ROWS : 1;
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
                             mu_part part, uint32_t first_row, uint32_t row_count, void *out) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    MU_TRY(check_expert(manifest, layer, expert));
    if ((unsigned)part >= mu_part_count(&manifest->shape))
        return MU_ERROR(MU_INVALID_ARGUMENT, "these experts have no part %u", (unsigned)part);
    uint32_t rows = mu_part_rows(&manifest->shape, part);
    if (first_row > rows || row_count > rows - first_row)
        return MU_ERROR(MU_OUT_OF_RANGE, "%u rows from row %u do not fit a matrix of %u", row_count,
                        first_row, rows);
    const mu_layer_map *map = &checkpoint->map.layers[layer];
    mu_expert_shape stored = mu_layer_shape(&checkpoint->stored, layer);
    if (mu_part_is_bias(part) || stored.formats[part] == manifest->formats[layer][part])
        return mu_decode_rows(map, expert, part, first_row, row_count, out);
    MU_SCOPED(mu_free_drop) char *values = NULL;
    MU_TRY(MU_NEW_ARRAY(values, row_count * mu_stored_row_bytes(&stored, part)));
    MU_TRY(mu_decode_rows(map, expert, part, first_row, row_count, values));
    return mu_quantize((mu_dtype)stored.formats[part], values,
                       (size_t)row_count * mu_part_columns(&stored, part),
                       manifest->formats[layer][part], out);
}
