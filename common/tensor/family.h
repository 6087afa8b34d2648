/* Every fact about a family of models: how it describes its experts and what it calls them. */
#ifndef MU_TENSOR_FAMILY_H
#define MU_TENSOR_FAMILY_H

#include "base/strings.h"
#include "tensor/grid.h"
#include "tensor/manifest.h"

/* A kind of tensor that holds experts' matrices. */
typedef struct mu_tensor_role {
    /* What follows "model.layers.N.", with '#' for the expert's number. Without a '#' the tensor
     * stacks all of the layer's experts along its first axis. */
    const char *name;
    mu_projection first;
    mu_weave weave;
} mu_tensor_role;

/* One way to store a layer's experts. Unused roles have no name. */
typedef struct mu_expert_layout {
    mu_tensor_role roles[MU_PROJECTIONS];
} mu_expert_layout;

/* Which layers have experts. */
typedef enum mu_sparsity {
    MU_SPARSE_ALWAYS,
    MU_SPARSE_BY_STEP,       /* every decoder_sparse_step-th, unless it is in mlp_only_layers */
    MU_SPARSE_AFTER_FIRST,   /* all after first_k_dense_replace */
    MU_SPARSE_BY_TYPE,       /* as mlp_layer_types says, or else all but the first */
    MU_SPARSE_BY_INTERLEAVE, /* moe_layers, or else every interleave_moe_layer_step-th */
} mu_sparsity;

typedef struct mu_family {
    const char *model_type;
    const char *architecture; /* GGUF's name; NULL if it goes by that of an earlier family */
    const char *inner_key;    /* the setting that holds an expert's inner size */
    const mu_expert_layout *layouts[2]; /* as published, and as transformers holds it in memory */
    mu_sparsity sparsity;
    mu_expert_shape traits; /* without sizes or formats; hidden_act may replace SiLU */
} mu_family;

/* What a tensor's name says about it. */
typedef struct mu_tensor_place {
    const mu_tensor_role *role;
    uint64_t layer;
    bool stacked;
    uint64_t expert; /* 0 when stacked */
} mu_tensor_place;

/* Both are UNIMPLEMENTED, with the list of known names, if the name is not one. */
MU_MUST_USE mu_status mu_family_find(const char *model_type, const mu_family **out);
MU_MUST_USE mu_status mu_family_find_gguf(const char *architecture, const mu_family **out);

MU_MUST_USE mu_status mu_family_list(mu_strings *model_types);

/* What follows `pattern` at the start of `text`, or NULL. A '#' in it stands for `*number`. */
const char *mu_skip_pattern(const char *text, const char *pattern, uint64_t *number);

/* What follows the role's name in the tensor's, such as "_bias"; NULL if it has no role. */
const char *mu_family_place(const mu_family *family, const char *tensor_name, mu_tensor_place *out);

#endif
