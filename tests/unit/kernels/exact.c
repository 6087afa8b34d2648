#include "exact.h"

#include <math.h>

#include "support/testing.h"

double *exact_widen(mu_dtype dtype, const void *values, size_t count) {
    MU_SCOPED(mu_free_drop) float *floats = NULL;
    double *out = NULL;
    assert_ok(MU_NEW_ARRAY(floats, count));
    assert_ok(MU_NEW_ARRAY(out, count));
    mu_dtype_lookup(dtype)->widen(values, floats, count);
    for (size_t i = 0; i < count; i++)
        out[i] = floats[i];
    return out;
}

double exact_activation(mu_activation activation, double x, double up) {
    switch (activation) {
    case MU_ACTIVATION_SILU:
        return x / (1 + exp(-x)) * up;
    case MU_ACTIVATION_GELU:
        return x / 2 * (1 + erf(x / sqrt(2))) * up;
    case MU_ACTIVATION_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3)))) * up;
    case MU_ACTIVATION_CLAMPED:
        x = x > 7 ? 7 : x;
        return x / (1 + exp(-1.702 * x)) * (1 + (fabs(up) > 7 ? copysign(7, up) : up));
    default:
        return (x < 0 ? 0 : x) * up;
    }
}

static double bias_of(const stored_expert *expert, mu_part bias, size_t row) {
    return expert->shape.biased ? ((const float *)expert->parts[bias])[row] : 0;
}

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_expert(const trial *self, size_t expert, const double *rows, double *out) {
    const trial_spec *spec = &self->spec;
    const stored_expert *stored = &self->experts[expert];
    size_t hidden = spec->shape.hidden;
    size_t inner = spec->shape.inner;
    double *weights[MU_PROJECTIONS];
    for (size_t i = 0; i < MU_PROJECTIONS; i++)
        weights[i] = exact_widen(trial_dtype(&spec->shape), stored->parts[i], hidden * inner);
    MU_SCOPED(mu_free_drop) double *middle = NULL;
    assert_ok(MU_NEW_ARRAY(middle, inner));

    for (size_t pair = 0; pair < spec->pairs; pair++) {
        if (self->pair_experts[pair] != expert)
            continue;
        const double *row = rows + self->pair_rows[pair] * hidden;
        double weight = spec->weighted ? self->pair_weights[pair] : 1;
        double before = spec->shape.weighs_input ? weight : 1;
        double after = spec->shape.weighs_input ? 1 : weight;
        for (size_t i = 0; i < inner; i++) {
            double gate = before * dot(weights[MU_GATE] + i * hidden, row, hidden);
            double up = before * dot(weights[MU_UP] + i * hidden, row, hidden);
            middle[i] =
                exact_activation(spec->shape.activation, gate + bias_of(stored, MU_GATE_BIAS, i),
                                 up + bias_of(stored, MU_UP_BIAS, i));
        }
        double *sums = out + (spec->weighted ? self->pair_rows[pair] : pair) * hidden;
        for (size_t i = 0; i < hidden; i++)
            sums[i] += after * (dot(weights[MU_DOWN] + i * inner, middle, inner) +
                                bias_of(stored, MU_DOWN_BIAS, i));
    }
    for (size_t i = 0; i < MU_PROJECTIONS; i++)
        free(weights[i]);
}

void exact_add_batch(const trial *self, double *out) {
    const trial_spec *spec = &self->spec;
    MU_SCOPED(mu_free_drop)
    double *rows = exact_widen(spec->row_dtype, self->rows, spec->rows * spec->shape.hidden);
    for (size_t expert = 0; expert < spec->experts; expert++)
        add_expert(self, expert, rows, out);
}
