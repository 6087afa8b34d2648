#include "tensor/gguf_map.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/gguf.h"
#include "tensor/gguf_names.h"

/* What follows "blk.N.", before ".weight" or ".bias". Each stacks all of a layer's experts. */
static const mu_tensor_role roles[] = {
    {"ffn_gate_exps", MU_GATE, {.matrices = 1}},
    {"ffn_up_exps", MU_UP, {.matrices = 1}},
    {"ffn_down_exps", MU_DOWN, {.matrices = 1}},
    {"ffn_gate_up_exps", MU_GATE, {.matrices = 2}},
};

typedef struct survey {
    const mu_strings *roots;
    const char *folder;
    mu_gguf_name name;
    mu_manifest *manifest;
    mu_expert_map *map;
} survey;

static mu_status read_size(const mu_gguf *file, const char *architecture, const char *name,
                           uint32_t least, uint32_t most, uint32_t *out) {
    char key[128] = "";
    mu_text_append(key, sizeof key, "%s.%s", architecture, name);
    return mu_gguf_number(file, key, least, most, out);
}

static mu_status read_settings(const mu_gguf *file, mu_manifest *out) {
    char name[64];
    uint32_t predictors = 0;
    MU_TRY(mu_gguf_text(file, "general.architecture", name, sizeof name));
    const mu_family *family = NULL;
    MU_TRY(mu_family_find_gguf(name, &family));
    MU_SET_TEXT(out->model_type, family->model_type);
    out->shape = family->traits;
    MU_TRY(read_size(file, name, "expert_count", 0, MU_MAX_EXPERTS, &out->experts));
    if (out->experts == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is a dense model, which has no experts");
    MU_TRY(read_size(file, name, "embedding_length", 1, MU_MAX_WIDTH, &out->shape.hidden));
    MU_TRY(read_size(file, name, "block_count", 1, MU_MAX_LAYERS, &out->layers));
    MU_TRY(read_size(file, name, "nextn_predict_layers", 0, out->layers - 1, &predictors));
    out->layers -= predictors;
    return MU_OK;
}

/* The first tensor that has it tells the inner size, which architectures keep under different
 * keys. A bias is a matrix without the axis of its columns. */
static mu_status check_shape(const mu_gguf_tensor *tensor, mu_part part, uint32_t matrices,
                             mu_manifest *manifest) {
    mu_expert_shape *shape = &manifest->shape;
    bool bias = mu_part_is_bias(part);
    uint64_t inner = part == MU_DOWN ? tensor->shape[0] : tensor->shape[!bias] / matrices;
    if (shape->inner == 0 && part != MU_DOWN_BIAS)
        shape->inner = (uint32_t)MU_MAX(MU_MIN(inner, (uint64_t)MU_MAX_WIDTH), 1);
    const uint64_t axes[MU_GGUF_RANK + 1] = {mu_part_columns(shape, part),
                                             (uint64_t)mu_part_rows(shape, part) * matrices,
                                             manifest->experts, 1, 1};
    const uint64_t *expected = axes + bias;
    for (size_t i = 0; i < MU_GGUF_RANK; i++)
        if (tensor->shape[i] != expected[i])
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "its dimension %zu is %" PRIu64 ", but the model calls for %" PRIu64, i,
                            tensor->shape[i], expected[i]);
    return MU_OK;
}

bool mu_gguf_is_expert(const char *tensor_name, uint32_t layers) {
    uint64_t layer = 0;
    const char *rest = mu_skip_pattern(tensor_name, "blk.#.", &layer);
    return rest && layer < layers && strstr(rest, "_exps.");
}

static mu_status add_tensor(const survey *self, const mu_shard *shard,
                            const mu_gguf_tensor *tensor) {
    mu_tensor_place place = {.stacked = true};
    const char *rest = mu_skip_pattern(tensor->name, "blk.#.", &place.layer);
    if (!mu_gguf_is_expert(tensor->name, self->manifest->layers))
        return MU_OK;
    const char *suffix = NULL;
    for (size_t i = 0; !suffix && i < MU_COUNT(roles); i++) {
        place.role = &roles[i];
        suffix = mu_skip_pattern(rest, roles[i].name, &place.expert);
    }
    bool bias = suffix && mu_text_equal(suffix, ".bias");
    if (!suffix || !(bias || mu_text_equal(suffix, ".weight")))
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "experts may have only gate, up and down weights, and their biases");
    mu_part part = place.role->first + (bias ? MU_GATE_BIAS : MU_GATE);
    mu_field field = {0};
    MU_TRY(mu_gguf_format(tensor->type, &field.format));
    if (bias && mu_format_is_quantized(field.format))
        return MU_ERROR(MU_UNIMPLEMENTED, "a bias may not be quantised");
    MU_TRY(check_shape(tensor, part, place.role->weave.matrices, self->manifest));
    const mu_expert_shape *shape = &self->manifest->shape;
    const mu_format_info *format = &mu_formats[field.format];
    field.grid =
        mu_grid_of(mu_part_rows(shape, part), mu_part_columns(shape, part) / format->block_values,
                   format->block_bytes, place.role->weave);
    self->manifest->sparse[place.layer] = true;
    return mu_expert_map_add(self->map, self->manifest, &place, part, field,
                             (mu_grid_place){shard, tensor->offset});
}

static mu_status check_numbering(const mu_gguf *file, uint32_t index, uint32_t named_parts) {
    uint32_t parts = named_parts;
    uint32_t own_index = index;
    MU_TRY(mu_gguf_number(file, "split.count", 0, UINT16_MAX, &parts));
    MU_TRY(mu_gguf_number(file, "split.no", 0, UINT16_MAX, &own_index));
    if (MU_MAX(parts, 1) != named_parts || own_index != index)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it is part %u of %u, so its name must end in -%05u-of-%05u.gguf",
                        own_index + 1, parts, own_index + 1, parts);
    return MU_OK;
}

static mu_status scan_part(const survey *self, uint32_t index, int fd) {
    const mu_shard *shard = &self->map->shards[index];
    MU_SCOPED(mu_gguf_clear) mu_gguf file = {0};
    MU_TRY(mu_gguf_read(fd, shard->size, &file));
    if (mu_gguf_has(&file, MU_STRIPPED_KEY))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it has been stripped of its experts, and is only for "
                                             "'muster llama': use the whole GGUF");
    MU_TRY(check_numbering(&file, index, (uint32_t)self->map->shard_count));
    if (index == 0)
        MU_TRY(read_settings(&file, self->manifest));
    for (size_t i = 0; i < file.tensor_count; i++)
        MU_TRY(mu_within(add_tensor(self, shard, &file.tensors[i]), "%s", file.tensors[i].name));
    return MU_OK;
}

static mu_status read_part(const survey *self, uint32_t index) {
    mu_shard *shard = &self->map->shards[index];
    mu_path name;
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(mu_gguf_name_part(&self->name, index + 1, &name));
    MU_TRY(mu_shard_find(self->roots, self->folder, name.text, shard, &fd));
    return mu_within(scan_part(self, index, fd), "%s", shard->name);
}

mu_status mu_gguf_map_read(const mu_strings *roots, const char *folder, const char *name,
                           mu_manifest *manifest, mu_expert_map *out) {
    survey self = {roots, folder, mu_gguf_name_parse(name), manifest, out};
    MU_TRY(MU_NEW_ARRAY(out->shards, MU_MAX(self.name.parts, 1)));
    out->shard_count = MU_MAX(self.name.parts, 1);
    for (uint32_t index = 0; index < out->shard_count; index++)
        MU_TRY(read_part(&self, index));
    if (manifest->shape.inner == 0)
        return MU_ERROR(
            MU_NOT_FOUND,
            "%s has no tensor like blk.0.%s.weight; if it is from before 2024-04, convert it "
            "again",
            out->shards[0].name, roles[0].name);
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        if (manifest->sparse[layer])
            MU_TRY(
                mu_within(mu_expert_map_complete(out, layer, manifest), "%s", out->shards[0].name));
    return MU_OK;
}
