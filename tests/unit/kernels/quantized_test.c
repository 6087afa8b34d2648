/* Each set's quantised kernels beside the reference's, which the cluster's tests compare with the
 * `gguf` package. */
#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/product.h"
#include "support/testing.h"
#include "trial.h"

enum {
    INPUTS = 2 * MU_SLICE,
    MOST_ROWS = 13, /* more than two of the tallest tiles */
    RUNS = INPUTS / MU_RUN,
};

typedef struct panel {
    mu_matrix matrix;
    alignas(MU_CACHE_LINE) unsigned char data[MU_PANEL * 2 * INPUTS];
    float rows[MOST_ROWS][INPUTS];
} panel;

static float random_float(uint64_t *seed) {
    return (float)(test_random(seed) >> 40) * 0x1p-23F - 1;
}

/* Every packed byte is random, or `fill` if that is one, but for the scales of blocks. */
static void fill_panel(panel *self, mu_format format, int fill, uint64_t *seed) {
    const mu_packing p = mu_packing_of(format);
    self->matrix = mu_matrix_of(format, MU_PANEL, INPUTS);
    self->matrix.data = self->data;
    for (size_t i = 0; i < sizeof self->data; i++)
        self->data[i] = (uint8_t)(fill < 0 ? test_random(seed) : (uint64_t)fill);
    for (size_t step = 0; step < self->matrix.steps; step++) {
        uint8_t *scales = self->data + step * p.step_bytes;
        for (size_t i = 0; i < p.runs_at; i++) {
            if (p.format.scaling == MU_SCALE_POWER)
                scales[i] = (uint8_t)(125 + test_random(seed) % 6);
            else if (i % 2 == 0)
                mu_dtype_lookup(MU_F16)->narrow(&(float){random_float(seed)}, scales + i, 1);
        }
    }
}

static void multiply(const mu_kernels *kernels, const panel *self, size_t rows, float *sums) {
    const mu_product *product = &kernels->products[self->matrix.format][MU_F32];
    alignas(MU_CACHE_LINE) mu_int8_run runs[MOST_ROWS * RUNS];
    mu_operand operand = {(unsigned char *)runs, rows, mu_operand_value_bytes(product)};
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < INPUTS; column += MU_SLICE)
            product->store(&self->rows[row][column], mu_operand_at(&operand, row, column),
                           MU_SLICE);
    mu_product_panel(product, &self->matrix, 0, &operand, self->data, sums);
}

/* Every height gives each row the same bits, and those are the reference's but for rounding. */
static void check_panel(const mu_kernels *kernels, const panel *self) {
    mu_kernels reference;
    alignas(MU_CACHE_LINE) float expected[MOST_ROWS * MU_PANEL];
    alignas(MU_CACHE_LINE) float tallest[MOST_ROWS * MU_PANEL];
    alignas(MU_CACHE_LINE) float got[MOST_ROWS * MU_PANEL];
    assert_ok(mu_kernels_choose("reference", &reference));
    multiply(&reference, self, MOST_ROWS, expected);
    multiply(kernels, self, MOST_ROWS, tallest);
    float largest = 1;
    for (size_t i = 0; i < MU_COUNT(expected); i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; i < MU_COUNT(expected); i++)
        if (!(fabsf(tallest[i] - expected[i]) <= 1e-4F * largest))
            fail_msg("%s, %s: sum %zu is %g, not %g", kernels->isa,
                     mu_formats[self->matrix.format].name, i, tallest[i], expected[i]);
    for (size_t rows = 1; rows <= MOST_ROWS / 2; rows++) {
        multiply(kernels, self, rows, got);
        assert_memory_equal(got, tallest, rows * MU_PANEL * sizeof *got);
    }
}

static void check_formats(const mu_kernels *kernels) {
    static const int fills[] = {-1, 0x00, 0x7F, 0x80, 0xFF};
    uint64_t seed = 1;
    panel self;
    /* The first two rows reach the largest sums of either sign. */
    for (size_t row = 0; row < MOST_ROWS; row++)
        for (size_t i = 0; i < INPUTS; i++)
            self.rows[row][i] = row < 2 ? 1 - 2 * (float)row : random_float(&seed);
    for (mu_format format = MU_Q8_0; format < MU_FORMATS; format++) {
        for (size_t i = 0; i < MU_COUNT(fills); i++) {
            fill_panel(&self, format, fills[i], &seed);
            check_panel(kernels, &self);
        }
    }
}

TEST(every_format_agrees_with_the_reference_at_every_height) {
    for_each_set(check_formats);
}

static void check_rounding(const mu_kernels *kernels) {
    static const float sizes[] = {1, 1e-30F, 1e30F, 0, 1e-40F, 127};
    mu_kernels reference;
    assert_ok(mu_kernels_choose("reference", &reference));
    uint64_t seed = 2;
    for (size_t i = 0; i < 10 * MU_COUNT(sizes); i++) {
        float size = sizes[i % MU_COUNT(sizes)];
        float values[MU_RUN];
        for (size_t j = 0; j < MU_RUN; j++) /* at a size of 127, half of these are ties */
            values[j] = rintf(254 * random_float(&seed)) / 2 * (size / 127);
        values[i % MU_RUN] = -size;
        mu_int8_run got;
        mu_int8_run expected;
        kernels->products[MU_Q8_0][MU_F32].store(values, &got, MU_RUN);
        reference.products[MU_Q8_0][MU_F32].store(values, &expected, MU_RUN);
        assert_memory_equal(&got, &expected, offsetof(mu_int8_run, unused));
        values[(i + 1) % MU_RUN] = NAN;
        kernels->products[MU_Q8_0][MU_F32].store(values, &got, MU_RUN);
        assert_true(isnan(got.scale));
    }
}

TEST(rows_are_rounded_as_the_reference_rounds_them) {
    for_each_set(check_rounding);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_agrees_with_the_reference_at_every_height),
        cmocka_unit_test(rows_are_rounded_as_the_reference_rounds_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
