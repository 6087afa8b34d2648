/* Recognising a layer's experts in llama.cpp's graph. No I/O.
 *
 *     rows, ids ─▶ gate ─▶ + bias ─┐
 *               └▶ up ───▶ + bias ─┴▶ activation ─▶ down ─▶ + bias ─▶ × weights ─▶ sum of the slots
 *
 * Gate and up may be two halves of one product. */
#ifndef MU_CLIENT_LLAMA_PATTERN_H
#define MU_CLIENT_LLAMA_PATTERN_H

#include <ggml.h>

#include "base/status.h"
#include "tensor/manifest.h"

typedef struct mu_llama_layer {
    uint32_t index;
    const struct ggml_tensor *down;    /* its weights */
    const struct ggml_tensor *rows;    /* [hidden, 1, tokens] */
    const struct ggml_tensor *ids;     /* [slots, tokens] */
    const struct ggml_tensor *weights; /* [1, slots, tokens], or NULL if they scale the rows */
    struct ggml_tensor *output;        /* [hidden, tokens] */
    mu_activation activation;
    bool biased;
} mu_llama_layer;

/* Whether the node is a step of that picture, or at any rate uses an expert's weights. No other
 * backend may be given one that does. */
bool mu_llama_claims(const struct ggml_tensor *tensor);

/* UNIMPLEMENTED unless `graph` is the whole picture for one layer, and nothing else. */
MU_MUST_USE mu_status mu_llama_recognize(struct ggml_cgraph *graph, mu_llama_layer *out);

/* The same unless the cluster's experts compute just that. */
MU_MUST_USE mu_status mu_llama_check_layer(const mu_llama_layer *layer,
                                           const mu_manifest *manifest);

#endif
