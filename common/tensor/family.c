#include "tensor/family.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static const mu_expert_layout mixtral = {{
    {"block_sparse_moe.experts.#.w1.weight", MU_GATE, {.matrices = 1}},
    {"block_sparse_moe.experts.#.w3.weight", MU_UP, {.matrices = 1}},
    {"block_sparse_moe.experts.#.w2.weight", MU_DOWN, {.matrices = 1}},
}};

static const mu_expert_layout separate = {{
    {"mlp.experts.#.gate_proj.weight", MU_GATE, {.matrices = 1}},
    {"mlp.experts.#.up_proj.weight", MU_UP, {.matrices = 1}},
    {"mlp.experts.#.down_proj.weight", MU_DOWN, {.matrices = 1}},
}};

static const mu_expert_layout fused = {{
    {"mlp.experts.gate_up_proj", MU_GATE, {.matrices = 2}},
    {"mlp.experts.down_proj", MU_DOWN, {.matrices = 1}},
}};

static const mu_expert_layout granite = {{
    {"block_sparse_moe.input_linear.weight", MU_GATE, {.matrices = 2}},
    {"block_sparse_moe.output_linear.weight", MU_DOWN, {.matrices = 1}},
}};

static const mu_expert_layout granite_fused = {{
    {"block_sparse_moe.experts.gate_up_proj", MU_GATE, {.matrices = 2}},
    {"block_sparse_moe.experts.down_proj", MU_DOWN, {.matrices = 1}},
}};

static const mu_expert_layout llama4 = {{
    {"feed_forward.experts.gate_up_proj", MU_GATE, {2, .transposed = true}},
    {"feed_forward.experts.down_proj", MU_DOWN, {1, .transposed = true}},
}};

static const mu_expert_layout gpt_oss = {{
    {"mlp.experts.gate_up_proj", MU_GATE, {2, .interleaved = true, .transposed = true}},
    {"mlp.experts.down_proj", MU_DOWN, {1, .transposed = true}},
}};

#define WIDE "intermediate_size"
#define NARROW "moe_intermediate_size"

/* A type that ends in "_text" is a language model that was saved without its vision tower. */
static const mu_family families[] = {
    {"deepseek_v2", "deepseek2", NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_AFTER_FIRST},
    {"deepseek_v3", NULL, NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_AFTER_FIRST},
    {"glm4_moe", "glm4moe", NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_AFTER_FIRST},
    {"glm4_moe_lite", NULL, NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_BY_TYPE},
    {"gpt_oss",
     "gpt-oss",
     WIDE,
     {&gpt_oss},
     .traits = {.activation = MU_ACTIVATION_CLAMPED, .biased = true}},
    {"granitemoe", "granitemoe", WIDE, {&granite, &granite_fused}, .sparsity = MU_SPARSE_ALWAYS},
    {"llama4", "llama4", WIDE, {&llama4}, MU_SPARSE_BY_INTERLEAVE, {.weighs_input = true}},
    {"llama4_text", NULL, WIDE, {&llama4}, MU_SPARSE_BY_INTERLEAVE, {.weighs_input = true}},
    {"mixtral", "llama", WIDE, {&mixtral, &fused}, .sparsity = MU_SPARSE_ALWAYS},
    {"olmoe", "olmoe", WIDE, {&separate, &fused}, .sparsity = MU_SPARSE_ALWAYS},
    {"phimoe", "phimoe", WIDE, {&mixtral, &fused}, .sparsity = MU_SPARSE_ALWAYS},
    {"qwen2_moe", "qwen2moe", NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_BY_STEP},
    {"qwen3_5_moe", "qwen35moe", NARROW, {&fused, &separate}, .sparsity = MU_SPARSE_ALWAYS},
    {"qwen3_5_moe_text", NULL, NARROW, {&fused, &separate}, .sparsity = MU_SPARSE_ALWAYS},
    {"qwen3_moe", "qwen3moe", NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_BY_STEP},
    {"qwen3_next", "qwen3next", NARROW, {&separate, &fused}, .sparsity = MU_SPARSE_BY_STEP},
};

mu_status mu_family_list(mu_strings *model_types) {
    for (size_t i = 0; i < MU_COUNT(families); i++)
        MU_TRY(mu_strings_add(model_types, families[i].model_type));
    return MU_OK;
}

mu_status mu_family_find(const char *model_type, const mu_family **out) {
    for (size_t i = 0; i < MU_COUNT(families); i++) {
        if (mu_text_equal(model_type, families[i].model_type)) {
            *out = &families[i];
            return MU_OK;
        }
    }
    MU_SCOPED(mu_strings_clear) mu_strings known = {0};
    MU_TRY(mu_family_list(&known));
    return MU_ERROR(MU_UNIMPLEMENTED, "unknown model family '%.64s'; the known ones are %s",
                    model_type, mu_format_list(known.items, known.count).text);
}

mu_status mu_family_find_gguf(const char *architecture, const mu_family **out) {
    MU_SCOPED(mu_strings_clear) mu_strings known = {0};
    for (const mu_family *family = families; family < families + MU_COUNT(families); family++) {
        if (!family->architecture)
            continue;
        if (mu_text_equal(architecture, family->architecture)) {
            *out = family;
            return MU_OK;
        }
        MU_TRY(mu_strings_add(&known, family->architecture));
    }
    return MU_ERROR(MU_UNIMPLEMENTED, "unknown architecture '%s'; the known ones are %s",
                    architecture, mu_format_list(known.items, known.count).text);
}

const char *mu_skip_pattern(const char *text, const char *pattern, uint64_t *number) {
    for (; *pattern; pattern++) {
        if (*pattern == '#' && isdigit((unsigned char)*text)) {
            char *end = NULL;
            *number = strtoull(text, &end, 10);
            text = end;
        } else if (*pattern == '#' || *pattern != *text++) {
            return NULL;
        }
    }
    return text;
}

static const char *find_role(const mu_expert_layout *layout, const char *name,
                             mu_tensor_place *out) {
    for (size_t i = 0; layout && i < MU_COUNT(layout->roles) && layout->roles[i].name; i++) {
        out->role = &layout->roles[i];
        out->expert = 0;
        out->stacked = !strchr(out->role->name, '#');
        const char *suffix = mu_skip_pattern(name, out->role->name, &out->expert);
        if (suffix)
            return suffix;
    }
    return NULL;
}

const char *mu_family_place(const mu_family *family, const char *tensor_name,
                            mu_tensor_place *out) {
    /* Of a whole model, of one without its head, and of those with a vision tower. */
    static const char *const prefixes[] = {"model.layers.#.", "layers.#.",
                                           "model.language_model.layers.#.",
                                           "language_model.model.layers.#."};
    const char *rest = NULL;
    const char *suffix = NULL;
    for (size_t i = 0; !rest && i < MU_COUNT(prefixes); i++)
        rest = mu_skip_pattern(tensor_name, prefixes[i], &out->layer);
    for (size_t i = 0; rest && !suffix && i < MU_COUNT(family->layouts); i++)
        suffix = find_role(family->layouts[i], rest, out);
    return suffix;
}
