#include "client/manifest_message.h"

#include "base/text.h"
#include "rpc/control.h"

/* Returns how many there are. */
static size_t list_formats(const mu_manifest *manifest, char **names) {
    bool used[MU_FORMATS] = {0};
    size_t count = 0;
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        for (size_t i = 0; i < MU_PROJECTIONS; i++)
            used[manifest->formats[layer][i]] = true;
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        if (used[format])
            names[count++] = (char *)mu_formats[format].name;
    return count;
}

mu_status mu_manifest_to_message(const mu_manifest *manifest, mu_pb_manifest **out) {
    uint32_t sparse[MU_MAX_LAYERS];
    size_t sparse_count = 0;
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        if (manifest->sparse[layer])
            sparse[sparse_count++] = layer;
    char *formats[MU_FORMATS];
    size_t format_count = list_formats(manifest, formats);
    mu_format only = mu_only_format(manifest);
    mu_pb_manifest message =
        MU_PB(manifest, .fingerprint = (char *)manifest->fingerprint,
              .model_type = (char *)manifest->model_type, .hidden_size = manifest->shape.hidden,
              .inner_size = manifest->shape.inner,
              .dtype = (mu_pb_data_type)(mu_format_is_quantized(only) ? 0 : only),
              .n_formats = format_count, .formats = formats, .quantized = manifest->quantized,
              .layers = manifest->layers, .n_sparse_layers = sparse_count, .sparse_layers = sparse,
              .experts_per_layer = manifest->experts);
    return MU_PB_CLONE(*out, &message);
}

static bool read_manifest(const mu_pb_manifest *message, mu_manifest *out) {
    *out = (mu_manifest){
        .shape = {.hidden = message->hidden_size, .inner = message->inner_size},
        .layers = message->layers,
        .experts = message->experts_per_layer,
    };
    if (out->layers > MU_MAX_LAYERS || out->experts > MU_MAX_EXPERTS || out->shape.hidden == 0 ||
        out->shape.hidden > MU_MAX_WIDTH || out->experts == 0 || message->n_sparse_layers == 0)
        return false;
    for (size_t i = 0; i < message->n_sparse_layers; i++) {
        if (message->sparse_layers[i] >= out->layers)
            return false;
        out->sparse[message->sparse_layers[i]] = true;
    }
    return MU_SET_TEXT(out->fingerprint, message->fingerprint) &&
           MU_SET_TEXT(out->model_type, message->model_type);
}

mu_status mu_manifest_from_message(const mu_pb_manifest *message, mu_manifest *out) {
    if (!message || !read_manifest(message, out))
        return MU_ERROR(MU_DATA_LOSS, "the model's manifest is missing or impossible");
    return MU_OK;
}
