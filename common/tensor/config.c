#include "tensor/config.h"

#include <math.h>

#include "base/text.h"
#include "tensor/json.h"

enum {
    MAX_CONFIG_BYTES = 16 << 20
};

/* Python's None says the same as no setting. */
static const json_t *setting(const json_t *json, const char *key) {
    const json_t *value = json_object_get(json, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_whole(const json_t *value) {
    return json_is_number(value) && floor(json_number_value(value)) == json_number_value(value);
}

static mu_status read_size(const json_t *json, const char *key, uint32_t most, uint32_t *out) {
    const json_t *value = setting(json, key);
    if (!is_whole(value))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is %s", key,
                        value ? "not a whole number" : "missing");
    double size = json_number_value(value);
    if (size < 1 || size > most)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is %.15g, outside the limits of 1 to %u", key,
                        size, most);
    *out = (uint32_t)size;
    return MU_OK;
}

/* Which name a family's file uses depends on the version of transformers that saved it. */
static mu_status read_expert_count(const json_t *json, uint32_t *out) {
    const json_t *local = setting(json, "num_local_experts");
    const json_t *plain = setting(json, "num_experts");
    if (local && plain && !json_equal(local, plain))
        return MU_ERROR(MU_INVALID_ARGUMENT, "num_experts and num_local_experts disagree");
    return read_size(json, local ? "num_local_experts" : "num_experts", MU_MAX_EXPERTS, out);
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

static mu_status mark_layers_by_step(const json_t *json, mu_manifest *manifest) {
    uint32_t step = 1;
    if (setting(json, "decoder_sparse_step"))
        MU_TRY(read_size(json, "decoder_sparse_step", MU_MAX_LAYERS, &step));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        manifest->sparse[layer] = (layer + 1) % step == 0;

    const json_t *dense = setting(json, "mlp_only_layers");
    if (dense && !json_is_array(dense))
        return MU_ERROR(MU_INVALID_ARGUMENT, "mlp_only_layers is not a list");
    for (size_t i = 0; i < json_array_size(dense); i++) {
        if (!is_whole(json_array_get(dense, i)))
            return MU_ERROR(MU_INVALID_ARGUMENT, "mlp_only_layers is not a list of whole numbers");
        double layer = json_number_value(json_array_get(dense, i));
        if (layer >= 0 && layer < manifest->layers)
            manifest->sparse[(size_t)layer] = false;
    }
    return MU_OK;
}

static mu_status read_layers(const json_t *json, mu_sparsity sparsity, mu_manifest *manifest) {
    static mu_status (*const mark[])(const json_t *, mu_manifest *) = {
        [MU_SPARSE_ALWAYS] = mark_every_layer,
        [MU_SPARSE_BY_STEP] = mark_layers_by_step,
    };
    MU_TRY(read_size(json, "num_hidden_layers", MU_MAX_LAYERS, &manifest->layers));
    MU_TRY(mark[sparsity](json, manifest));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        if (manifest->sparse[layer])
            return MU_OK;
    return MU_ERROR(MU_INVALID_ARGUMENT, "every layer is dense, so the model has no experts");
}

static mu_status refuse_quantised(const json_t *json) {
    const json_t *scheme = setting(json, "quantization_config");
    if (!scheme)
        return MU_OK;
    const char *method = json_string_value(setting(scheme, "quant_method"));
    return MU_ERROR(MU_UNIMPLEMENTED,
                    "the checkpoint is quantised (%.64s); use its bf16, f16 or f32 release",
                    method ? method : "see quantization_config");
}

static mu_status interpret(const json_t *json, mu_config *out) {
    const char *model_type = json_string_value(setting(json, "model_type"));
    if (!model_type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "model_type is missing");
    MU_TRY(mu_family_find(model_type, &out->family));
    MU_TRY(refuse_quantised(json));
    const char *weights = json_string_value(setting(json, "transformers_weights"));
    if (weights && !MU_SET_TEXT(out->weights, weights))
        return MU_ERROR(MU_INVALID_ARGUMENT, "transformers_weights is too long");

    mu_manifest *manifest = &out->manifest;
    MU_SET_TEXT(manifest->model_type, model_type);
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
