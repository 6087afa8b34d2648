#include "client/manifest_message.h"

#include "base/path.h"
#include "base/text.h"
#include "rpc/control.h"
#include "tensor/catalog.h"

/* Lists those that are used, and returns how many there are. */
static size_t list_formats(const mu_manifest *manifest, char **names,
                           uint32_t indices[MU_FORMATS]) {
    bool used[MU_FORMATS] = {0};
    uint32_t count = 0;
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        for (size_t i = 0; i < MU_PROJECTIONS; i++)
            used[manifest->formats[layer][i]] = true;
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++) {
        indices[format] = count;
        if (used[format])
            names[count++] = (char *)mu_formats[format].name;
    }
    return count;
}

mu_status mu_manifest_to_message(const mu_manifest *manifest, mu_pb_manifest **out) {
    char *formats[MU_FORMATS];
    uint32_t index_of[MU_FORMATS] = {0};
    size_t format_count = list_formats(manifest, formats, index_of);
    uint32_t sparse[MU_MAX_LAYERS];
    uint32_t indices[MU_MAX_LAYERS][MU_PROJECTIONS];
    size_t sparse_count = 0;
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        for (size_t i = 0; i < MU_PROJECTIONS; i++)
            indices[sparse_count][i] = index_of[manifest->formats[layer][i]];
        if (manifest->sparse[layer])
            sparse[sparse_count++] = layer;
    }
    mu_format only = mu_only_format(manifest);
    mu_pb_manifest message =
        MU_PB(manifest, .fingerprint = (char *)manifest->fingerprint,
              .model_type = (char *)manifest->model_type, .hidden_size = manifest->shape.hidden,
              .inner_size = manifest->shape.inner,
              .dtype = (mu_pb_data_type)(mu_format_is_quantized(only) ? 0 : only),
              .n_formats = format_count, .formats = formats, .quantized = manifest->quantized,
              .layers = manifest->layers, .n_sparse_layers = sparse_count, .sparse_layers = sparse,
              .experts_per_layer = manifest->experts,
              .activation = (mu_pb_activation)(manifest->shape.activation + MU_PB_ACTIVATION_SILU),
              .biased = manifest->shape.biased, .weighs_input = manifest->shape.weighs_input,
              .n_format_indices = only ? 0 : sparse_count * MU_PROJECTIONS,
              .format_indices = (uint32_t *)indices);
    return MU_PB_CLONE(*out, &message);
}

/* Of matrix `index`, counted through the sparse layers. An early record has only a dtype. */
static mu_format read_format(const mu_pb_manifest *message, size_t index) {
    size_t named = index < message->n_format_indices ? message->format_indices[index] : 0;
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        if (named < message->n_formats
                ? mu_text_equal(message->formats[named], mu_formats[format].name)
                : format == (mu_format)message->dtype)
            return format;
    return MU_FORMAT_NONE;
}

static bool read_manifest(const mu_pb_manifest *message, mu_manifest *out) {
    *out = (mu_manifest){
        .shape = {.hidden = message->hidden_size,
                  .inner = message->inner_size,
                  .activation = (mu_activation)(message->activation - MU_PB_ACTIVATION_SILU),
                  .biased = message->biased,
                  .weighs_input = message->weighs_input},
        .layers = message->layers,
        .experts = message->experts_per_layer,
        .quantized = message->quantized,
    };
    const mu_expert_shape *shape = &out->shape;
    if (out->layers > MU_MAX_LAYERS || out->experts > MU_MAX_EXPERTS || out->experts == 0 ||
        MU_MIN(shape->hidden, shape->inner) == 0 ||
        MU_MAX(shape->hidden, shape->inner) > MU_MAX_WIDTH || message->n_sparse_layers == 0)
        return false;
    for (size_t i = 0; i < message->n_sparse_layers * MU_PROJECTIONS; i++) {
        uint32_t layer = message->sparse_layers[i / MU_PROJECTIONS];
        mu_format format = read_format(message, i);
        if (layer >= out->layers || !format)
            return false;
        out->sparse[layer] = true;
        out->formats[layer][i % MU_PROJECTIONS] = (uint8_t)format;
    }
    return MU_SET_TEXT(out->fingerprint, message->fingerprint) &&
           MU_SET_TEXT(out->model_type, message->model_type);
}

mu_status mu_manifest_from_message(const mu_pb_manifest *message, mu_manifest *out) {
    if (!message || !read_manifest(message, out))
        return MU_ERROR(MU_DATA_LOSS, "the model's manifest is missing or impossible");
    return MU_OK;
}

mu_status mu_inspect(const mu_strings *roots, const mu_pb_inspect_request *wish,
                     mu_pb_inspect_reply **out) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_manifest *manifest = NULL;
    if (!*wish->path)
        return MU_ERROR(MU_INVALID_ARGUMENT, "say which checkpoint, by its path");
    MU_TRY(mu_catalog_open(roots, &(mu_catalog_query){wish->path, .quantize = wish->quantize},
                           &checkpoint));
    MU_TRY(mu_manifest_to_message(mu_checkpoint_manifest(checkpoint), &manifest));
    mu_path path;
    MU_SET_TEXT(path.text, mu_checkpoint_path(checkpoint));
    mu_text_clean(path.text);
    return MU_PB_CLONE(*out, &MU_PB(inspect_reply, .name = (char *)mu_checkpoint_name(checkpoint),
                                    .path = path.text, .manifest = manifest));
}
