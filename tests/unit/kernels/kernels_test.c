/* Single routines of each set, on values that random experts do not reach. */
#include "kernels/kernels.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "exact.h"
#include "kernels/dispatch.h"
#include "support/testing.h"
#include "trial.h"

static void check_activation(const mu_kernels *kernels, mu_activation kind, float x) {
    float up[MU_PANEL];
    float out[MU_PANEL];
    for (size_t i = 0; i < MU_PANEL; i++) {
        out[i] = x;
        up[i] = 0.5F;
    }
    kernels->activate(kind, out, up, 1);
    double expected = exact_activation(kind, x, 0.5);
    double limit = 2e-7 * fmin(fabs((double)x), 6 + 2 * fabs(expected)) + FLT_MIN;
    if (kind == MU_ACTIVATION_CLAMPED) /* whose factor is three times as large */
        limit *= 3;
    for (size_t i = 0; i < MU_PANEL; i++)
        if (isnan(x) ? !isnan(out[i]) : out[i] != expected && !(fabs(out[i] - expected) <= limit))
            fail_msg("%s: activation %d of %g gives %.9g, not %.9g", kernels->isa, kind, x, out[i],
                     expected);
}

static void check_activations(const mu_kernels *kernels) {
    static const float extremes[] = {1e-40F, 1e-20F, 1e3F, 1e13F, 1e20F, FLT_MAX, NAN};
    for (mu_activation kind = MU_ACTIVATION_SILU; kind < MU_ACTIVATIONS; kind++) {
        for (int i = -7000; i <= 7000; i++)
            check_activation(kernels, kind, (float)i / 64);
        for (size_t i = 0; i < MU_COUNT(extremes); i++) {
            check_activation(kernels, kind, extremes[i]);
            check_activation(kernels, kind, -extremes[i]);
        }
        check_activation(kernels, kind, INFINITY);
    }
}

TEST(activations_hold_from_tiny_to_huge_inputs) {
    for_each_set(check_activations);
}

static void assert_same_floats(const float *got, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isnan(got[i]) || !isnan(expected[i]))
            assert_memory_equal(&got[i], &expected[i], sizeof(float));
}

/* Covers every 16-bit value, and the floats at and beside each tie. */
static void check_conversion(const mu_kernels *kernels, mu_dtype dtype) {
    static const uint16_t lows[] = {0,      1,      0xFFF,  0x1000, 0x1001, 0x3000,
                                    0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF};
    enum {
        COUNT = MU_COUNT(lows)
    };
    const mu_dtype_info *portable = mu_dtype_lookup(dtype);
    for (uint32_t high = 0; high <= UINT16_MAX; high++) {
        float values[COUNT];
        float got[COUNT];
        float expected[COUNT];
        uint16_t halves[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            memcpy(&values[i], &(uint32_t){high << 16 | lows[i]}, sizeof(float));
            halves[i] = (uint16_t)(high + i);
        }
        kernels->widen[dtype](halves, got, COUNT);
        portable->widen(halves, expected, COUNT);
        assert_same_floats(got, expected, COUNT);

        kernels->narrow[dtype](values, halves, COUNT);
        portable->widen(halves, got, COUNT);
        portable->narrow(values, halves, COUNT);
        portable->widen(halves, expected, COUNT);
        assert_same_floats(got, expected, COUNT);
    }
}

static void check_conversions(const mu_kernels *kernels) {
    check_conversion(kernels, MU_F16);
    check_conversion(kernels, MU_BF16);
}

TEST(conversions_match_the_portable_ones) {
    for_each_set(check_conversions);
}

static void check_read_probe(const mu_kernels *kernels) {
    uint64_t words[768];
    uint64_t seed = 1;
    uint64_t expected = 0;
    for (size_t i = 0; i < MU_COUNT(words); i++) {
        words[i] = test_random(&seed);
        expected ^= words[i];
    }
    for (size_t streams = 1; kernels->probes.read && streams <= 8; streams *= 2) {
        assert_int_equal(kernels->probes.read(words, sizeof words, streams, 0), expected);
        assert_int_equal(kernels->probes.read(words, sizeof words, streams, 512), expected);
    }
}

TEST(the_read_probe_reads_every_byte) {
    for_each_set(check_read_probe);
}

static mu_status create_with_variable(const char *value, mu_compute **out) {
    setenv("MUSTER_ISA", value, 1);
    mu_status status = mu_compute_create(1, out);
    unsetenv("MUSTER_ISA");
    return status;
}

TEST(the_best_set_is_the_default) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(mu_compute_list_isas(&isas));
    assert_ok(create_with_variable("", &compute));
    assert_string_equal(mu_compute_isa(compute), isas.items[isas.count - 1]);
    const char *expected = getenv("EXPECTED_ISA"); /* of an emulated CPU */
    if (expected)
        assert_string_equal(mu_compute_isa(compute), expected);
}

TEST(the_variable_forces_a_lower_set) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(create_with_variable("reference\r", &compute));
    assert_string_equal(mu_compute_isa(compute), "reference");
}

TEST(an_unknown_set_is_refused_with_the_choices) {
    mu_compute *compute = NULL;
    assert_fails(create_with_variable("mmx", &compute), MU_INVALID_ARGUMENT,
                 "MUSTER_ISA: 'mmx' is not a set of kernels for this CPU, which has: reference");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_hold_from_tiny_to_huge_inputs),
        cmocka_unit_test(conversions_match_the_portable_ones),
        cmocka_unit_test(the_read_probe_reads_every_byte),
        cmocka_unit_test(the_best_set_is_the_default),
        cmocka_unit_test(the_variable_forces_a_lower_set),
        cmocka_unit_test(an_unknown_set_is_refused_with_the_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
