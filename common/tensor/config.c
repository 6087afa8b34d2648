#include "tensor/config.h"

#include <math.h>

#include "base/text.h"
#include "tensor/json.h"

enum {
    MAX_CONFIG_BYTES = 16 << 20,
    USUAL_FP8_BLOCK = 128,
};

/* Python's None says the same as no setting. */
static const json_t *setting(const json_t *json, const char *key) {
    const json_t *value = json_object_get(json, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_whole(const json_t *value) {
    return json_is_number(value) && floor(json_number_value(value)) == json_number_value(value);
}

static mu_status read_number(const json_t *value, const char *key, uint32_t least, uint32_t most,
                             uint32_t *out) {
    if (!is_whole(value))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is %s", key,
                        value ? "not a whole number" : "missing");
    double size = json_number_value(value);
    if (size < least || size > most)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is %.15g, outside the limits of %u to %u", key,
                        size, least, most);
    *out = (uint32_t)size;
    return MU_OK;
}

static mu_status read_size(const json_t *json, const char *key, uint32_t most, uint32_t *out) {
    return read_number(setting(json, key), key, 1, most, out);
}

/* Which name a file uses depends on its family, and on the version of transformers. */
static mu_status read_expert_count(const json_t *json, uint32_t *out) {
    static const char *const keys[] = {"num_experts", "num_local_experts", "n_routed_experts"};
    const char *key = keys[0];
    for (size_t i = 1; i < MU_COUNT(keys); i++) {
        const json_t *value = setting(json, keys[i]);
        if (value && setting(json, key) && !json_equal(value, setting(json, key)))
            return MU_ERROR(MU_INVALID_ARGUMENT, "%s and %s disagree", key, keys[i]);
        key = value ? keys[i] : key;
    }
    return read_size(json, key, MU_MAX_EXPERTS, out);
}

static mu_status check_constant(const json_t *json, const char *key, float only) {
    const json_t *value = setting(json, key);
    if (value && (float)json_number_value(value) != only)
        return MU_ERROR(MU_UNIMPLEMENTED, "%s must be %g", key, only);
    return MU_OK;
}

static mu_status read_activation(const json_t *json, mu_activation *out) {
    static const struct {
        const char *name;
        mu_activation activation;
    } names[] = {
        {"silu", MU_ACTIVATION_SILU},
        {"swish", MU_ACTIVATION_SILU},
        {"relu", MU_ACTIVATION_RELU},
        {"gelu", MU_ACTIVATION_GELU},
        {"gelu_python", MU_ACTIVATION_GELU},
        {"gelu_new", MU_ACTIVATION_GELU_TANH},
        {"gelu_fast", MU_ACTIVATION_GELU_TANH},
        {"gelu_accurate", MU_ACTIVATION_GELU_TANH},
        {"gelu_python_tanh", MU_ACTIVATION_GELU_TANH},
        {"gelu_pytorch_tanh", MU_ACTIVATION_GELU_TANH},
    };
    if (*out == MU_ACTIVATION_CLAMPED) { /* whose hidden_act says "silu" */
        MU_TRY(check_constant(json, "swiglu_alpha", MU_CLAMPED_SLOPE));
        return check_constant(json, "swiglu_limit", MU_CLAMPED_LIMIT);
    }
    const json_t *value = setting(json, "hidden_act");
    const char *name = value ? json_string_value(value) : "silu";
    if (!name)
        return MU_ERROR(MU_INVALID_ARGUMENT, "hidden_act is not the name of an activation");
    mu_list_text known = {""};
    for (size_t i = 0; i < MU_COUNT(names); i++) {
        if (mu_text_equal(name, names[i].name)) {
            *out = names[i].activation;
            return MU_OK;
        }
        mu_text_append(known.text, sizeof known.text, "%s%s", i ? ", " : "", names[i].name);
    }
    return MU_ERROR(MU_UNIMPLEMENTED, "unknown activation '%.64s'; the known ones are %s", name,
                    known.text);
}

static mu_status mark_every_layer(const json_t *json, mu_manifest *manifest) {
    (void)json;
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        manifest->sparse[layer] = true;
    return MU_OK;
}

static mu_status mark_every_step(const json_t *json, const char *key, mu_manifest *manifest) {
    uint32_t step = 1;
    if (setting(json, key))
        MU_TRY(read_size(json, key, MU_MAX_LAYERS, &step));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        manifest->sparse[layer] = (layer + 1) % step == 0;
    return MU_OK;
}

static mu_status mark_listed(const json_t *json, const char *key, bool sparse,
                             mu_manifest *manifest) {
    const json_t *list = setting(json, key);
    if (list && !json_is_array(list))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not a list", key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!is_whole(json_array_get(list, i)))
            return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not a list of whole numbers", key);
        double layer = json_number_value(json_array_get(list, i));
        if (layer >= 0 && layer < manifest->layers)
            manifest->sparse[(size_t)layer] = sparse;
    }
    return MU_OK;
}

static mu_status mark_layers_by_step(const json_t *json, mu_manifest *manifest) {
    MU_TRY(mark_every_step(json, "decoder_sparse_step", manifest));
    return mark_listed(json, "mlp_only_layers", false, manifest);
}

static mu_status mark_layers_after_first(const json_t *json, mu_manifest *manifest) {
    const char *key = "first_k_dense_replace";
    uint32_t dense = 0;
    MU_TRY(read_number(setting(json, key), key, 0, MU_MAX_LAYERS, &dense));
    for (uint32_t layer = dense; layer < manifest->layers; layer++)
        manifest->sparse[layer] = true;
    return MU_OK;
}

static mu_status mark_layers_by_type(const json_t *json, mu_manifest *manifest) {
    const json_t *types = setting(json, "mlp_layer_types");
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        if (types && !type)
            return MU_ERROR(MU_INVALID_ARGUMENT, "mlp_layer_types has none for layer %u", layer);
        manifest->sparse[layer] = type ? mu_text_equal(type, "sparse") : layer > 0;
    }
    return MU_OK;
}

static mu_status mark_layers_by_interleave(const json_t *json, mu_manifest *manifest) {
    return setting(json, "moe_layers")
               ? mark_listed(json, "moe_layers", true, manifest)
               : mark_every_step(json, "interleave_moe_layer_step", manifest);
}

static mu_status read_layers(const json_t *json, mu_sparsity sparsity, mu_manifest *manifest) {
    static mu_status (*const mark[])(const json_t *, mu_manifest *) = {
        [MU_SPARSE_ALWAYS] = mark_every_layer,
        [MU_SPARSE_BY_STEP] = mark_layers_by_step,
        [MU_SPARSE_AFTER_FIRST] = mark_layers_after_first,
        [MU_SPARSE_BY_TYPE] = mark_layers_by_type,
        [MU_SPARSE_BY_INTERLEAVE] = mark_layers_by_interleave,
    };
    MU_TRY(read_size(json, "num_hidden_layers", MU_MAX_LAYERS, &manifest->layers));
    MU_TRY(mark[sparsity](json, manifest));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        if (manifest->sparse[layer])
            return MU_OK;
    return MU_ERROR(MU_INVALID_ARGUMENT, "every layer is dense, so the model has no experts");
}

static bool says(const json_t *json, const char *key, const char *text) {
    const char *value = json_string_value(setting(json, key));
    return value && mu_text_equal(value, text);
}

/* The tensors themselves say which of them are quantised. `scheme` may be NULL. */
static mu_status read_scheme(const json_t *scheme, mu_config *out) {
    const char *method = json_string_value(setting(scheme, "quant_method"));
    if (scheme && !says(scheme, "quant_method", "fp8") && !says(scheme, "quant_method", "mxfp4") &&
        !says(scheme, "format", "float-quantized"))
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "the checkpoint is quantised (%.64s); use a release in floats, FP8 or "
                        "MXFP4, or a GGUF file",
                        method ? method : "see quantization_config");
    const char *key = "weight_block_size";
    for (size_t i = 0; i < MU_COUNT(out->fp8_block); i++) {
        out->fp8_block[i] = USUAL_FP8_BLOCK;
        if (setting(scheme, key))
            MU_TRY(read_number(json_array_get(setting(scheme, key), i), key, 1, MU_MAX_WIDTH,
                               &out->fp8_block[i]));
    }
    return MU_OK;
}

static mu_status interpret(const json_t *json, mu_config *out) {
    const char *model_type = json_string_value(setting(json, "model_type"));
    if (!model_type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "model_type is missing");
    MU_TRY(mu_family_find(model_type, &out->family));
    MU_TRY(read_scheme(setting(json, "quantization_config"), out));
    const char *weights = json_string_value(setting(json, "transformers_weights"));
    if (weights && !MU_SET_TEXT(out->weights, weights))
        return MU_ERROR(MU_INVALID_ARGUMENT, "transformers_weights is too long");

    mu_manifest *manifest = &out->manifest;
    MU_SET_TEXT(manifest->model_type, model_type);
    manifest->shape = out->family->traits;
    if (setting(json, "text_config")) /* of a model with a vision tower */
        json = setting(json, "text_config");
    MU_TRY(read_size(json, "hidden_size", MU_MAX_WIDTH, &manifest->shape.hidden));
    MU_TRY(read_size(json, out->family->inner_key, MU_MAX_WIDTH, &manifest->shape.inner));
    MU_TRY(read_activation(json, &manifest->shape.activation));
    MU_TRY(read_expert_count(json, &manifest->experts));
    return read_layers(json, out->family->sparsity, manifest);
}

mu_status mu_config_read(const mu_strings *roots, const char *folder, mu_config *out) {
    *out = (mu_config){0};
    MU_SCOPED(json_t_drop) json_t *json = NULL;
    MU_TRY(mu_json_read(roots, folder, MU_CONFIG_FILE, MAX_CONFIG_BYTES, &json));
    return mu_within(interpret(json, out), "%s/" MU_CONFIG_FILE, folder);
}
