/* A perceptron with one hidden layer. */
#ifndef FASHION_MLP_H
#define FASHION_MLP_H

#include <muster/tensor.h>

#include "dataset.h"

enum {
    HIDDEN = 128,
    MLP_TENSORS = 4
};

/* Weights, or their gradients. A matrix has a row for each input. */
typedef struct mlp {
    float hidden_weight[PIXELS][HIDDEN], hidden_bias[HIDDEN];
    float output_weight[HIDDEN][CLASSES], output_bias[CLASSES];
} mlp;

void mlp_randomize(mlp *model, uint64_t seed);

/* The tensors point into the model. */
void mlp_describe(mlp *model, mu_tensor out[MLP_TENSORS]);

/* Adds `share` times the gradient of one sample's cross-entropy, and returns that loss. */
float mlp_learn(const mlp *model, const dataset *data, size_t sample, float share, mlp *gradient);

/* In percent. */
double mlp_accuracy(const mlp *model, const dataset *data);

/* The next number of a sequence that depends on the first `*seed` alone: SplitMix64. */
uint64_t next_random(uint64_t *seed);

#endif
