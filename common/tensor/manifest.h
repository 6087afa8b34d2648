/* What a model's experts look like, apart from where they are stored or held. */
#ifndef MU_TENSOR_MANIFEST_H
#define MU_TENSOR_MANIFEST_H

#include <stdbool.h>
#include <stdint.h>

#include "tensor/format.h"

enum {
    MU_MAX_LAYERS = 1024,
    MU_MAX_EXPERTS = 4096, /* in a layer */
    MU_MAX_WIDTH = 131072, /* of a row, and inside an expert */
};

/* Fingerprints cover these numbers, so a new one goes last. */
typedef enum mu_activation {
    MU_ACTIVATION_SILU,
    MU_ACTIVATION_GELU,
    MU_ACTIVATION_GELU_TANH,
    MU_ACTIVATION_RELU,
    /* gpt-oss's: gate * sigmoid(MU_CLAMPED_SLOPE * gate) * (up + 1), where gate is at most
     * MU_CLAMPED_LIMIT, and up is that far from zero at most. */
    MU_ACTIVATION_CLAMPED,
    MU_ACTIVATIONS
} mu_activation;

#define MU_CLAMPED_SLOPE 1.702F
#define MU_CLAMPED_LIMIT 7.0F

/* An expert computes down(activation(gate x) * up x). */
typedef enum mu_part {
    MU_GATE, /* [inner, hidden] */
    MU_UP,   /* [inner, hidden] */
    MU_DOWN, /* [hidden, inner] */
    /* Each is a column of f32, to add to its projection's result. */
    MU_GATE_BIAS,
    MU_UP_BIAS,
    MU_DOWN_BIAS,
    MU_PARTS,
    MU_PROJECTIONS = MU_GATE_BIAS,
} mu_part;

/* A part that is no bias. */
typedef mu_part mu_projection;

typedef struct mu_expert_shape {
    uint32_t hidden;
    uint32_t inner;
    mu_format formats[MU_PROJECTIONS];
    mu_activation activation;
    bool biased;
    bool weighs_input; /* the router's weight scales the row, and not the result */
} mu_expert_shape;

/* A plain value. */
typedef struct mu_manifest {
    char fingerprint[33];       /* in hex; the same for every copy of a checkpoint */
    char model_type[64];        /* as in config.json */
    mu_expert_shape shape;      /* without its formats, which may differ by layer */
    uint32_t layers;            /* dense ones included */
    uint32_t experts;           /* in each sparse layer */
    bool sparse[MU_MAX_LAYERS]; /* whether a layer has experts */
    uint8_t formats[MU_MAX_LAYERS][MU_PROJECTIONS];
    uint32_t quantized; /* the bits to which those are made while loading, or 0 */
} mu_manifest;

/* Of a sparse layer's experts. */
static inline mu_expert_shape mu_layer_shape(const mu_manifest *manifest, uint32_t layer) {
    mu_expert_shape shape = manifest->shape;
    for (size_t i = 0; i < MU_PROJECTIONS; i++)
        shape.formats[i] = manifest->formats[layer][i];
    return shape;
}

/* MU_FORMAT_NONE unless all of the model's matrices have one format. */
static inline mu_format mu_only_format(const mu_manifest *manifest) {
    mu_format only = MU_FORMAT_NONE;
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        for (size_t i = 0; i < MU_PROJECTIONS && manifest->sparse[layer]; i++) {
            if (only && only != manifest->formats[layer][i])
                return MU_FORMAT_NONE;
            only = manifest->formats[layer][i];
        }
    }
    return only;
}

static inline bool mu_part_is_bias(mu_part part) {
    return part >= MU_PROJECTIONS;
}

static inline mu_part mu_part_count(const mu_expert_shape *shape) {
    return shape->biased ? MU_PARTS : MU_PROJECTIONS;
}

static inline uint32_t mu_part_rows(const mu_expert_shape *shape, mu_part part) {
    return part == MU_DOWN || part == MU_DOWN_BIAS ? shape->hidden : shape->inner;
}

static inline uint32_t mu_part_columns(const mu_expert_shape *shape, mu_part part) {
    return mu_part_is_bias(part) ? 1 : part == MU_DOWN ? shape->inner : shape->hidden;
}

static inline mu_format mu_part_format(const mu_expert_shape *shape, mu_part part) {
    return mu_part_is_bias(part) ? MU_FORMAT_F32 : shape->formats[part];
}

/* The sizes of a row, a part and an expert before they are packed. */
static inline uint64_t mu_stored_row_bytes(const mu_expert_shape *shape, mu_part part) {
    return mu_format_size(mu_part_format(shape, part), mu_part_columns(shape, part));
}

static inline uint64_t mu_part_bytes(const mu_expert_shape *shape, mu_part part) {
    return mu_part_rows(shape, part) * mu_stored_row_bytes(shape, part);
}

static inline uint64_t mu_expert_stored_bytes(const mu_expert_shape *shape) {
    uint64_t bytes = 0;
    for (mu_part part = MU_GATE; part < mu_part_count(shape); part++)
        bytes += mu_part_bytes(shape, part);
    return bytes;
}

/* An initialiser of `formats`. */
#define MU_ALL(format) \
    { (mu_format)(format), (mu_format)(format), (mu_format)(format) }

#endif
