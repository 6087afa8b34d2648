#include "trial.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "exact.h"
#include "support/testing.h"

/* The largest relative error of rounding to each type. */
static const double rounding[] = {[MU_F32] = 0x1p-24, [MU_F16] = 0x1p-11, [MU_BF16] = 0x1p-8};

static void *new_array(size_t count, size_t size) {
    void *items = mu_allocate(count, size);
    assert_non_null(items);
    return items;
}

static void *random_values(uint64_t *seed, mu_dtype dtype, size_t count, double scale) {
    const mu_dtype_info *type = mu_dtype_lookup(dtype);
    char *values = new_array(count, type->bytes);
    for (size_t i = 0; i < count; i++) {
        float value = (float)(((double)(test_random(seed) >> 11) * 0x1p-52 - 1) * scale);
        type->narrow(&value, values + i * type->bytes, 1);
    }
    return values;
}

/* Weights are scaled so that the activation's inputs are a few units wide. */
static stored_expert random_expert(uint64_t *seed, mu_expert_shape shape) {
    stored_expert expert = {.shape = shape};
    for (size_t i = 0; i < MU_PROJECTIONS; i++)
        expert.parts[i] =
            random_values(seed, trial_dtype(&shape), (size_t)shape.hidden * shape.inner,
                          4 / sqrt(i == MU_DOWN ? shape.inner : shape.hidden));
    for (mu_part bias = MU_GATE_BIAS; bias < mu_part_count(&shape); bias++)
        expert.parts[bias] = random_values(seed, MU_F32, mu_part_rows(&shape, bias), 6);
    return expert;
}

trial trial_make(trial_spec spec) {
    uint64_t seed = spec.shape.hidden * 31U + spec.shape.inner + spec.pairs;
    trial self = {
        .spec = spec,
        .experts = new_array(spec.experts, sizeof(stored_expert)),
        .pair_rows = new_array(spec.pairs, sizeof(uint32_t)),
        .pair_experts = new_array(spec.pairs, sizeof(size_t)),
    };
    self.rows = random_values(&seed, spec.row_dtype, spec.rows * spec.shape.hidden, 1);
    self.pair_weights = random_values(&seed, MU_F32, spec.pairs, 1);
    for (size_t i = 0; i < spec.experts; i++)
        self.experts[i] = random_expert(&seed, spec.shape);
    for (size_t i = 0; i < spec.pairs; i++) {
        self.pair_rows[i] = (uint32_t)(test_random(&seed) % spec.rows);
        self.pair_experts[i] = test_random(&seed) % MU_MAX(spec.experts, 1);
    }
    return self;
}

void trial_clear(trial *self) {
    for (size_t i = 0; i < self->spec.experts; i++)
        for (size_t j = 0; j < MU_PARTS; j++)
            free(self->experts[i].parts[j]);
    free(self->experts);
    free(self->rows);
    free(self->pair_rows);
    free(self->pair_experts);
    free(self->pair_weights);
}

mu_status read_stored(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                      void *out) {
    const stored_expert *expert = context;
    size_t rows = mu_part_rows(&expert->shape, part);
    size_t row_bytes = mu_stored_row_bytes(&expert->shape, part);
    assert_in_range(first_row + row_count, first_row + 1, rows);
    memcpy(out, (char *)expert->parts[part] + first_row * row_bytes, row_count * row_bytes);
    return MU_OK;
}

static size_t out_count(const trial *self) {
    return (self->spec.weighted ? self->spec.rows : self->spec.pairs) * self->spec.shape.hidden;
}

size_t trial_out_bytes(const trial *self) {
    return out_count(self) * mu_dtype_lookup(self->spec.out_dtype)->bytes;
}

void *trial_run(const trial *self, mu_compute *compute) {
    const trial_spec *spec = &self->spec;
    MU_SCOPED(mu_free_drop) mu_expert **experts = new_array(spec->experts, sizeof(mu_expert *));
    MU_SCOPED(mu_free_drop) const mu_expert **routes = new_array(spec->pairs, sizeof(mu_expert *));
    for (size_t i = 0; i < spec->experts; i++)
        assert_ok(mu_expert_create(compute, &spec->shape,
                                   (mu_expert_source){read_stored, .context = &self->experts[i]},
                                   &experts[i]));
    for (size_t i = 0; i < spec->pairs; i++)
        routes[i] = experts[self->pair_experts[i]];

    /* All ones is a NaN in every type, so a value that is not written shows. */
    void *out = memset(new_array(trial_out_bytes(self), 1), 0xFF, trial_out_bytes(self));
    mu_batch batch = {
        .rows = self->rows,
        .row_dtype = spec->row_dtype,
        .row_count = spec->rows,
        .hidden = spec->shape.hidden,
        .pair_count = spec->pairs,
        .pair_rows = self->pair_rows,
        .pair_experts = routes,
        .weighted = spec->weighted,
        .pair_weights = spec->weighted ? self->pair_weights : NULL,
        .out = out,
        .out_dtype = spec->out_dtype,
    };
    assert_ok(mu_compute_run(compute, &batch));
    for (size_t i = 0; i < spec->experts; i++)
        mu_expert_release(experts[i]);
    return out;
}

static double root_mean_square(const double *values, size_t count) {
    double sum = 0;
    size_t counted = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i]) && values[i] != 0) {
            sum += values[i] * values[i];
            counted++;
        }
    }
    return counted ? sqrt(sum / (double)counted) : 0;
}

/* The relative error that a set of kernels may have before its output is rounded. */
static double allowed_error(const trial_spec *spec, const char *isa) {
    bool rounds_inner = mu_text_equal(isa, "avx512") && trial_dtype(&spec->shape) == MU_BF16 &&
                        spec->row_dtype == MU_BF16;
    return rounds_inner ? rounding[MU_BF16] : 1e-6;
}

/* The whole output must be within the allowed error, and each value within a few times that. */
static void compare(const trial *self, const char *isa, const double *expected, const void *out) {
    const trial_spec *spec = &self->spec;
    size_t count = out_count(self);
    MU_SCOPED(mu_free_drop) double *errors = exact_widen(spec->out_dtype, out, count);
    double size = root_mean_square(expected, count);
    double allowed = allowed_error(spec, isa);
    for (size_t i = 0; i < count; i++) {
        double got = errors[i];
        errors[i] = got - expected[i];
        double limit = 10 * allowed * (size + fabs(expected[i])) +
                       rounding[spec->out_dtype] * fabs(expected[i]);
        if (isnan(expected[i]) ? !isnan(got) : !(fabs(errors[i]) <= limit))
            fail_msg("%s, hidden %u, inner %u, types %d %d %d, %zu pairs: value %zu is %g, not %g",
                     isa, spec->shape.hidden, spec->shape.inner, trial_dtype(&spec->shape),
                     spec->row_dtype, spec->out_dtype, spec->pairs, i, got, expected[i]);
    }
    double error = root_mean_square(errors, count);
    if (error > (allowed + rounding[spec->out_dtype]) * size)
        fail_msg("%s, hidden %u, inner %u: the relative error is %g", isa, spec->shape.hidden,
                 spec->shape.inner, error / size);
}

void trial_check(const trial *self) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    MU_SCOPED(mu_free_drop) double *expected = new_array(out_count(self), sizeof(double));
    exact_add_batch(self, expected);
    assert_ok(mu_compute_list_isas(&isas));
    for (size_t i = 0; i < isas.count; i++) {
        MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
        assert_ok(mu_compute_create_for(isas.items[i], 2, &compute));
        MU_SCOPED(mu_free_drop) void *out = trial_run(self, compute);
        compare(self, isas.items[i], expected, out);
    }
}

void check_spec(trial_spec spec) {
    MU_SCOPED(trial_clear) trial self = trial_make(spec);
    trial_check(&self);
}

void for_each_set(void (*check)(const mu_kernels *kernels)) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    for (size_t i = 0; i < isas.count; i++) {
        mu_kernels kernels;
        assert_ok(mu_kernels_choose(isas.items[i], &kernels));
        assert_string_equal(kernels.isa, isas.items[i]);
        check(&kernels);
    }
}
