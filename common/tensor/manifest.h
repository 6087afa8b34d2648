/* What a model's experts look like, apart from where they are stored or held. */
#ifndef MU_TENSOR_MANIFEST_H
#define MU_TENSOR_MANIFEST_H

#include <stdbool.h>
#include <stdint.h>

#include "tensor/dtype.h"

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
    mu_dtype dtype;
    mu_activation activation;
} mu_expert_shape;

/* A plain value. */
typedef struct mu_manifest {
    char fingerprint[33]; /* in hex; the same for every copy of a checkpoint */
    char model_type[64];  /* as in config.json */
    mu_expert_shape shape;
    uint32_t layers;            /* dense ones included */
    uint32_t experts;           /* in each sparse layer */
    bool sparse[MU_MAX_LAYERS]; /* whether a layer has experts */
} mu_manifest;

static inline uint64_t mu_projection_bytes(const mu_expert_shape *shape) {
    return (uint64_t)shape->hidden * shape->inner * mu_dtype_lookup(shape->dtype)->bytes;
}

/* The size of an expert in its checkpoint. */
static inline uint64_t mu_expert_stored_bytes(const mu_expert_shape *shape) {
    return MU_PROJECTIONS * mu_projection_bytes(shape);
}

#endif
