#include "coordinator/training/state.h"

mu_status mu_training_state_share(const mu_training_state *state, mu_training_state *out) {
    *out = (mu_training_state){
        .step = state->step, .samples = state->samples, .trainers = state->trainers};
    for (size_t i = 0; i < MU_MOMENTS; i++)
        MU_TRY(mu_parts_share(&state->moments[i], &out->moments[i]));
    return mu_parts_share(&state->weights, &out->weights);
}

void mu_training_state_clear(mu_training_state *state) {
    for (size_t i = 0; i < MU_MOMENTS; i++)
        mu_parts_clear(&state->moments[i]);
    mu_parts_clear(&state->weights);
    *state = (mu_training_state){0};
}
