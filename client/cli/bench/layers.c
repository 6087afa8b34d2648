#include "client/cli/bench/layers.h"

#include <string.h>

#include "base/clock.h"
#include "kernels/sizes.h"

struct mu_layers {
    mu_compute *compute;
    mu_expert_shape shape;
    uint16_t *values; /* random: every matrix, and the rows */
    mu_expert **experts;
    size_t expert_count;
    size_t next_expert;
    float *out;
    uint32_t pair_rows[MU_LAYERS_MOST_PAIRS];
    float pair_weights[MU_LAYERS_MOST_PAIRS];
    const mu_expert *pair_experts[MU_LAYERS_MOST_PAIRS];
};

/* Varied bits draw the power that real weights do, and so get the same clock speed. */
static void fill_randomly(uint16_t *values, size_t count) {
    uint64_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        float value = ((float)(state >> 40) * 0x1p-24F - 0.5F) / 4;
        mu_dtype_lookup(MU_BF16)->narrow(&value, &values[i], 1);
    }
}

static mu_status read_values(void *context, mu_projection projection, uint32_t first_row,
                             uint32_t row_count, void *out) {
    const mu_layers *layers = context;
    size_t width = projection == MU_DOWN ? layers->shape.inner : layers->shape.hidden;
    memcpy(out, layers->values + first_row * width, row_count * width * sizeof *layers->values);
    return MU_OK;
}

mu_status mu_layers_create(mu_compute *compute, uint32_t hidden, uint32_t inner, uint64_t bytes,
                           mu_layers **out) {
    MU_SCOPED(mu_layers_drop) mu_layers *layers = NULL;
    MU_TRY(MU_NEW(layers));
    layers->compute = compute;
    layers->shape =
        (mu_expert_shape){hidden, inner, MU_ALL(MU_BF16), .activation = MU_ACTIVATION_SILU};
    size_t value_count = (size_t)hidden * MU_MAX(inner, (uint32_t)MU_LAYERS_MOST_ROWS);
    size_t wanted = mu_divide_up(bytes, mu_expert_stored_bytes(&layers->shape));
    MU_TRY(MU_NEW_ARRAY(layers->values, value_count));
    MU_TRY(MU_NEW_ARRAY(layers->out, (size_t)hidden * MU_LAYERS_MOST_ROWS));
    MU_TRY(MU_NEW_ARRAY(layers->experts, wanted));
    fill_randomly(layers->values, value_count);
    for (; layers->expert_count < wanted; layers->expert_count++)
        MU_TRY(mu_expert_create(compute, &layers->shape,
                                (mu_expert_source){read_values, .context = layers},
                                &layers->experts[layers->expert_count]));
    *out = MU_TAKE(layers);
    return MU_OK;
}

void mu_layers_destroy(mu_layers *layers) {
    for (size_t i = 0; i < layers->expert_count; i++)
        mu_expert_release(layers->experts[i]);
    free(layers->experts);
    free(layers->out);
    free(layers->values);
    free(layers);
}

size_t mu_layers_count(const mu_layers *layers) {
    return layers->expert_count;
}

const mu_expert *mu_layers_peek(const mu_layers *layers, size_t index) {
    return layers->experts[(layers->next_expert + index) % layers->expert_count];
}

void mu_layers_advance(mu_layers *layers, size_t count) {
    layers->next_expert += count;
}

static mu_batch next_batch(mu_layers *layers, mu_batch_plan plan) {
    size_t pairs = plan.rows * plan.top;
    for (size_t pair = 0; pair < pairs; pair++) {
        layers->pair_rows[pair] = (uint32_t)(pair / plan.top);
        layers->pair_experts[pair] = mu_layers_peek(layers, pair % plan.experts);
        layers->pair_weights[pair] = 1 / (float)plan.top;
    }
    mu_layers_advance(layers, plan.experts);
    return (mu_batch){
        .rows = layers->values,
        .row_dtype = MU_BF16,
        .row_count = plan.rows,
        .hidden = layers->shape.hidden,
        .pair_count = pairs,
        .pair_rows = layers->pair_rows,
        .pair_experts = layers->pair_experts,
        .weighted = true,
        .pair_weights = layers->pair_weights,
        .out = layers->out,
        .out_dtype = MU_F32,
    };
}

mu_status mu_layers_run(mu_layers *layers, mu_batch_plan plan, size_t count, double *rate) {
    mu_time start = mu_now();
    for (size_t i = 0; i < count; i++) {
        mu_batch batch = next_batch(layers, plan);
        MU_TRY(mu_compute_run(layers->compute, &batch));
    }
    *rate = (double)(count * plan.rows * plan.top) / mu_seconds(mu_now() - start);
    return MU_OK;
}
