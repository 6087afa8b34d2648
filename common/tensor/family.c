#include "tensor/family.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static const mu_layout mixtral = {{
    {"block_sparse_moe.experts.#.w1.weight", MU_GATE, 1},
    {"block_sparse_moe.experts.#.w3.weight", MU_UP, 1},
    {"block_sparse_moe.experts.#.w2.weight", MU_DOWN, 1},
}};

static const mu_layout separate = {{
    {"mlp.experts.#.gate_proj.weight", MU_GATE, 1},
    {"mlp.experts.#.up_proj.weight", MU_UP, 1},
    {"mlp.experts.#.down_proj.weight", MU_DOWN, 1},
}};

static const mu_layout fused = {{
    {"mlp.experts.gate_up_proj", MU_GATE, 2},
    {"mlp.experts.down_proj", MU_DOWN, 1},
}};

static const mu_layout granite = {{
    {"block_sparse_moe.input_linear.weight", MU_GATE, 2},
    {"block_sparse_moe.output_linear.weight", MU_DOWN, 1},
}};

static const mu_layout granite_fused = {{
    {"block_sparse_moe.experts.gate_up_proj", MU_GATE, 2},
    {"block_sparse_moe.experts.down_proj", MU_DOWN, 1},
}};

static const mu_family families[] = {
    {"granitemoe", "intermediate_size", MU_SPARSE_ALWAYS, {&granite, &granite_fused}},
    {"mixtral", "intermediate_size", MU_SPARSE_ALWAYS, {&mixtral, &fused}},
    {"olmoe", "intermediate_size", MU_SPARSE_ALWAYS, {&separate, &fused}},
    {"qwen2_moe", "moe_intermediate_size", MU_SPARSE_BY_STEP, {&separate, &fused}},
    {"qwen3_moe", "moe_intermediate_size", MU_SPARSE_BY_STEP, {&separate, &fused}},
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

static bool find_role(const mu_layout *layout, const char *name, mu_tensor_place *out) {
    for (size_t i = 0; layout && i < MU_COUNT(layout->roles) && layout->roles[i].name; i++) {
        out->role = &layout->roles[i];
        out->expert = 0;
        const char *rest = mu_skip_pattern(name, out->role->name, &out->expert);
        if (rest && !*rest) {
            out->stacked = !strchr(out->role->name, '#');
            return true;
        }
    }
    return false;
}

bool mu_family_place(const mu_family *family, const char *tensor_name, mu_tensor_place *out) {
    const char *rest = mu_skip_pattern(tensor_name, "model.layers.#.", &out->layer);
    if (!rest) /* A model that was saved without its head has no "model.". */
        rest = mu_skip_pattern(tensor_name, "layers.#.", &out->layer);
    for (size_t i = 0; rest && i < MU_COUNT(family->layouts); i++)
        if (find_role(family->layouts[i], rest, out))
            return true;
    return false;
}
