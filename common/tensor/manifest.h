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

typedef enum mu_activation {
    MU_ACTIVATION_SILU,
    MU_ACTIVATION_GELU,
    MU_ACTIVATION_GELU_TANH,
    MU_ACTIVATION_RELU,
} mu_activation;

/* An expert computes down(activation(gate x) * up x). */
typedef enum mu_projection {
    MU_GATE, /* [inner, hidden] */
    MU_UP,   /* [inner, hidden] */
    MU_DOWN, /* [hidden, inner] */
    MU_PROJECTIONS,
} mu_projection;

typedef struct mu_expert_shape {
    uint32_t hidden;
    uint32_t inner;
    mu_format formats[MU_PROJECTIONS];
    mu_activation activation;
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

static inline uint32_t mu_projection_rows(const mu_expert_shape *shape, mu_projection projection) {
    return projection == MU_DOWN ? shape->hidden : shape->inner;
}

static inline uint32_t mu_projection_columns(const mu_expert_shape *shape,
                                             mu_projection projection) {
    return projection == MU_DOWN ? shape->inner : shape->hidden;
}

/* The sizes of a row, a matrix and an expert in their checkpoint. */
static inline uint64_t mu_stored_row_bytes(const mu_expert_shape *shape, mu_projection projection) {
    return mu_format_size(shape->formats[projection], mu_projection_columns(shape, projection));
}

static inline uint64_t mu_projection_bytes(const mu_expert_shape *shape, mu_projection projection) {
    return mu_projection_rows(shape, projection) * mu_stored_row_bytes(shape, projection);
}

static inline uint64_t mu_expert_stored_bytes(const mu_expert_shape *shape) {
    return mu_projection_bytes(shape, MU_GATE) + mu_projection_bytes(shape, MU_UP) +
           mu_projection_bytes(shape, MU_DOWN);
}

/* An initialiser of `formats`. */
#define MU_ALL(format) \
    { (mu_format)(format), (mu_format)(format), (mu_format)(format) }

#endif
