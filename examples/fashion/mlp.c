#include "mlp.h"

#include <math.h>
#include <string.h>

typedef struct activations {
    float hidden[HIDDEN], output[CLASSES];
} activations;

uint64_t next_random(uint64_t *seed) {
    uint64_t bits = *seed += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

static void randomize(float *row, size_t count, float inputs, uint64_t *seed) {
    for (size_t i = 0; i < count; i++)
        row[i] = ((float)(next_random(seed) >> 40) * 0x1p-23F - 1) / sqrtf(inputs);
}

void mlp_randomize(mlp *model, uint64_t seed) {
    memset(model, 0, sizeof *model);
    for (size_t i = 0; i < PIXELS; i++)
        randomize(model->hidden_weight[i], HIDDEN, PIXELS, &seed);
    for (size_t i = 0; i < HIDDEN; i++)
        randomize(model->output_weight[i], CLASSES, HIDDEN, &seed);
}

void mlp_describe(mlp *model, mu_tensor out[MLP_TENSORS]) {
    static const uint64_t widths[] = {PIXELS, HIDDEN, CLASSES};
    out[0] = (mu_tensor){"hidden.weight", MU_F32, 2, &widths[0], .data = model->hidden_weight};
    out[1] = (mu_tensor){"hidden.bias", MU_F32, 1, &widths[1], .data = model->hidden_bias};
    out[2] = (mu_tensor){"output.weight", MU_F32, 2, &widths[1], .data = model->output_weight};
    out[3] = (mu_tensor){"output.bias", MU_F32, 1, &widths[2], .data = model->output_bias};
}

/* Half of all pixels are black, and half of the hidden units are off. */
static void add_scaled(float *restrict sums, float scale, const float *values, size_t count) {
    if (scale != 0)
        for (size_t i = 0; i < count; i++)
            sums[i] += scale * values[i];
}

static float pixel(const dataset *data, size_t sample, size_t index) {
    return (float)data->images[sample * PIXELS + index] / 255;
}

/* Returns the likeliest class. */
static size_t predict(const mlp *model, const dataset *data, size_t sample, activations *out) {
    memcpy(out->hidden, model->hidden_bias, sizeof out->hidden);
    memcpy(out->output, model->output_bias, sizeof out->output);
    for (size_t i = 0; i < PIXELS; i++)
        add_scaled(out->hidden, pixel(data, sample, i), model->hidden_weight[i], HIDDEN);
    for (size_t i = 0; i < HIDDEN; i++) {
        out->hidden[i] = fmaxf(out->hidden[i], 0);
        add_scaled(out->output, out->hidden[i], model->output_weight[i], CLASSES);
    }
    size_t best = 0;
    for (size_t i = 1; i < CLASSES; i++)
        best = out->output[i] > out->output[best] ? i : best;
    return best;
}

float mlp_learn(const mlp *model, const dataset *data, size_t sample, float share, mlp *gradient) {
    activations values;
    size_t likeliest = predict(model, data, sample, &values);
    float top = values.output[likeliest];
    float sum = 0;
    for (size_t i = 0; i < CLASSES; i++)
        sum += expf(values.output[i] - top);
    float log_sum = top + logf(sum);

    activations errors = {0};
    size_t label = data->labels[sample];
    for (size_t i = 0; i < CLASSES; i++)
        errors.output[i] = share * (expf(values.output[i] - log_sum) - (i == label ? 1.0F : 0.0F));
    for (size_t i = 0; i < HIDDEN; i++) {
        add_scaled(gradient->output_weight[i], values.hidden[i], errors.output, CLASSES);
        for (size_t j = 0; values.hidden[i] > 0 && j < CLASSES; j++)
            errors.hidden[i] += errors.output[j] * model->output_weight[i][j];
    }
    for (size_t i = 0; i < PIXELS; i++)
        add_scaled(gradient->hidden_weight[i], pixel(data, sample, i), errors.hidden, HIDDEN);
    add_scaled(gradient->hidden_bias, 1, errors.hidden, HIDDEN);
    add_scaled(gradient->output_bias, 1, errors.output, CLASSES);
    return log_sum - values.output[label];
}

double mlp_accuracy(const mlp *model, const dataset *data) {
    size_t right = 0;
    for (size_t sample = 0; sample < data->count; sample++)
        right += predict(model, data, sample, &(activations){0}) == data->labels[sample];
    return 100 * (double)right / (double)data->count;
}
