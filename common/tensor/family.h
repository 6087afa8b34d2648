/* Every fact about a family of models: how it describes its experts and what it calls them. */
#ifndef MU_TENSOR_FAMILY_H
#define MU_TENSOR_FAMILY_H

#include "base/strings.h"
#include "tensor/manifest.h"

/* A kind of tensor that holds experts' matrices. */
typedef struct mu_tensor_role {
    /* What follows "model.layers.N.", with '#' for the expert's number. Without a '#' the tensor
     * stacks all of the layer's experts along its first axis. */
    const char *name;
    mu_projection first;
    uint32_t projections; /* how many follow one another in an expert's rows */
} mu_tensor_role;

/* One way to store a layer's experts. Unused roles have no name. */
typedef struct mu_layout {
    mu_tensor_role roles[MU_PROJECTIONS];
} mu_layout;

/* Which layers have experts. */
typedef enum mu_sparsity {
    MU_SPARSE_ALWAYS,
    MU_SPARSE_BY_STEP, /* every decoder_sparse_step-th, unless it is in mlp_only_layers */
} mu_sparsity;

typedef struct mu_family {
    const char *model_type;
    const char *inner_key; /* the setting that holds an expert's inner size */
    mu_sparsity sparsity;
    const mu_layout *layouts[2]; /* as published, and as transformers holds it in memory */
} mu_family;

/* What a tensor's name says about it. */
typedef struct mu_tensor_place {
    const mu_tensor_role *role;
    uint64_t layer;
    bool stacked;
    uint64_t expert; /* 0 when stacked */
} mu_tensor_place;

/* UNIMPLEMENTED, with the list of known families, if `model_type` is not one. */
MU_MUST_USE mu_status mu_family_find(const char *model_type, const mu_family **out);

MU_MUST_USE mu_status mu_family_list(mu_strings *model_types);

/* What follows `pattern` at the start of `text`, or NULL. A '#' in it stands for `*number`. */
const char *mu_skip_pattern(const char *text, const char *pattern, uint64_t *number);

/* False for a tensor that is no part of a routed expert. */
bool mu_family_place(const mu_family *family, const char *tensor_name, mu_tensor_place *out);

#endif
