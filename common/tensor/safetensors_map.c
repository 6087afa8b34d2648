#include "tensor/safetensors_map.h"

#include <string.h>

#include "base/text.h"
#include "tensor/safetensors.h"
#include "tensor/weight_files.h"

typedef struct shard_scan {
    const mu_config *config;
    mu_expert_map *map;
    const mu_shard *shard;
} shard_scan;

/* A tensor that holds some of experts. */
typedef struct find {
    const mu_config *config;
    const mu_stored_tensor *tensor;
    mu_tensor_place place;
    mu_weave weave;
    uint32_t rows, columns; /* of each matrix that it belongs to */
} find;

/* Each expert has `rows` for each matrix, of `columns` of `depth`. An axis of 0 is left out. */
static mu_status check_shape(const find *found, uint64_t rows, uint64_t columns, uint64_t depth) {
    const mu_stored_tensor *tensor = found->tensor;
    rows *= found->weave.matrices;
    const uint64_t axes[] = {found->place.stacked ? found->config->manifest.experts : 0,
                             found->weave.transposed ? columns : rows,
                             found->weave.transposed ? rows : columns, depth};
    uint64_t shape[MU_COUNT(axes)];
    size_t rank = 0;
    for (size_t i = 0; i < MU_COUNT(axes); i++)
        if (axes[i] > 0)
            shape[rank++] = axes[i];
    if (tensor->rank != rank || memcmp(tensor->shape, shape, rank * sizeof *shape) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its shape is %s, but " MU_CONFIG_FILE " calls for %s",
                        mu_format_shape(tensor->shape, tensor->rank).text,
                        mu_format_shape(shape, rank).text);
    return MU_OK;
}

static mu_status describe_floats(const find *found, uint32_t rows, uint32_t columns,
                                 mu_field *out) {
    const char *name = found->tensor->dtype;
    mu_dtype dtype = mu_safetensors_dtype(name);
    if (!mu_dtype_is_for_experts(dtype))
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "its dtype is %.32s; experts must be BF16, F16 or F32, F8_E4M3 with scales "
                        "of those types, or MXFP4",
                        name);
    out->format = (mu_format)dtype;
    out->grid = mu_grid_of(rows, columns, (uint32_t)mu_dtype_lookup(dtype)->bytes, found->weave);
    return MU_OK;
}

static mu_status describe_weights(const find *found, mu_field *out) {
    bool fp8 = mu_text_equal(found->tensor->dtype, "F8_E4M3");
    if (fp8 && found->weave.transposed)
        return MU_ERROR(MU_UNIMPLEMENTED, "this family's experts cannot be read from FP8");
    if (fp8)
        *out = (mu_field){mu_grid_of(found->rows, found->columns, 1, found->weave),
                          .coding = MU_CODING_FP8};
    else
        MU_TRY(describe_floats(found, found->rows, found->columns, out));
    return check_shape(found, found->rows, found->columns, 0);
}

static mu_status describe_biases(const find *found, mu_field *out) {
    MU_TRY(describe_floats(found, found->rows, 1, out));
    return check_shape(found, found->rows, 0, 0);
}

/* An axis has a scale for each value, one for all, or else one for each declared block. */
static uint32_t block_along(uint32_t values, uint64_t scales, uint32_t declared) {
    return scales == values ? 1 : scales == 1 ? values : declared;
}

static mu_status describe_fp8_scales(const find *found, mu_field *out) {
    const uint64_t *scales = found->tensor->shape + found->place.stacked;
    const uint32_t *declared = found->config->fp8_block;
    if (found->tensor->rank != 2U + found->place.stacked)
        return check_shape(found, (found->rows - 1) / declared[0] + 1,
                           (found->columns - 1) / declared[1] + 1, 0);
    out->coding = MU_CODING_FP8;
    out->block_rows = block_along(found->rows * found->weave.matrices, scales[0], declared[0]);
    out->block_columns = block_along(found->columns, scales[1], declared[1]);
    if (found->weave.matrices > 1 && found->rows % out->block_rows != 0)
        return MU_ERROR(MU_UNIMPLEMENTED, "one of its scales serves both gate and up");
    MU_TRY(describe_floats(found, (found->rows - 1) / out->block_rows + 1,
                           (found->columns - 1) / out->block_columns + 1, out));
    return check_shape(found, out->grid.rows, out->grid.columns, 0);
}

/* With `depth` bytes for each block, or one and no axis for it. */
static mu_status describe_fp4(const find *found, uint32_t depth, mu_field *out) {
    if (!mu_text_equal(found->tensor->dtype, "U8"))
        return MU_ERROR(MU_UNIMPLEMENTED, "its dtype is %.32s, and MXFP4 is stored as U8",
                        found->tensor->dtype);
    if (found->columns % MU_RUN != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "rows of %u weights are not whole blocks of MXFP4",
                        found->columns);
    out->coding = MU_CODING_FP4;
    out->grid = mu_grid_of(found->rows, found->columns / MU_RUN, MU_MAX(depth, 1), found->weave);
    return check_shape(found, found->rows, out->grid.columns, depth);
}

static mu_status describe_fp4_codes(const find *found, mu_field *out) {
    return describe_fp4(found, MU_RUN / 2, out);
}

static mu_status describe_fp4_scales(const find *found, mu_field *out) {
    return describe_fp4(found, 0, out);
}

/* By what follows the name of a tensor's role. Only the first is ever transposed. */
static const struct kind {
    const char *suffix;
    size_t gate_slot;
    mu_status (*describe)(const find *found, mu_field *out);
} kinds[] = {
    {"", MU_GATE, describe_weights},
    {"_bias", MU_GATE_BIAS, describe_biases},
    {"_scale_inv", MU_SCALES, describe_fp8_scales},
    {"_scale", MU_SCALES, describe_fp8_scales},
    {"_blocks", MU_GATE, describe_fp4_codes},
    {"_scales", MU_SCALES, describe_fp4_scales},
};

static mu_status add_tensor(const shard_scan *scan, const struct kind *kind, find found) {
    const mu_manifest *manifest = &scan->config->manifest;
    const mu_tensor_role *role = found.place.role;
    if (found.place.expert >= manifest->experts)
        return MU_ERROR(MU_INVALID_ARGUMENT, MU_CONFIG_FILE " gives a layer only %u experts",
                        manifest->experts);
    found.rows = mu_part_rows(&manifest->shape, role->first);
    found.columns = mu_part_columns(&manifest->shape, role->first);
    found.weave = role->weave;
    found.weave.transposed &= kind == kinds;
    mu_field field = {0};
    MU_TRY(kind->describe(&found, &field));
    return mu_expert_map_add(scan->map, manifest, &found.place, kind->gate_slot + role->first,
                             field, (mu_grid_place){scan->shard, found.tensor->offset});
}

static mu_status visit_tensor(void *context, const mu_stored_tensor *tensor) {
    const shard_scan *scan = context;
    const mu_manifest *manifest = &scan->config->manifest;
    find found = {.config = scan->config, .tensor = tensor};
    const char *suffix = mu_family_place(scan->config->family, tensor->name, &found.place);
    /* Like transformers, pass over layers that the config leaves out, such as a prediction head. */
    if (!suffix || found.place.layer >= manifest->layers || !manifest->sparse[found.place.layer])
        return MU_OK;
    for (const struct kind *kind = kinds; kind < kinds + MU_COUNT(kinds); kind++)
        if (mu_text_equal(suffix, kind->suffix))
            return add_tensor(scan, kind, found);
    return MU_OK;
}

static mu_status scan_shard(const mu_strings *roots, const char *folder, const char *name,
                            shard_scan *scan, mu_shard *out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(mu_shard_find(roots, folder, name, out, &fd));
    scan->shard = out;
    return mu_within(mu_safetensors_scan(fd, out->size, visit_tensor, scan), "%s", out->name);
}

static mu_status complete_layer(mu_config *config, const mu_expert_map *map, uint32_t layer) {
    if (!mu_expert_map_has(map, layer))
        return MU_ERROR(MU_NOT_FOUND,
                        "layer %u is sparse in " MU_CONFIG_FILE
                        ", but has no experts: there is no tensor like model.layers.%u.%s",
                        layer, layer, config->family->layouts[0]->roles[0].name);
    return mu_expert_map_complete(map, layer, &config->manifest);
}

mu_status mu_safetensors_map_read(const mu_strings *roots, const char *folder, mu_config *config,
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
            MU_TRY(mu_within(complete_layer(config, out, layer), "%s", folder));
    return MU_OK;
}
