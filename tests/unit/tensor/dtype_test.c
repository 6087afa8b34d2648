#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "support/testing.h"
#include "tensor/dtype.h"

typedef struct half_format {
    mu_dtype dtype;
    int fraction_bits;
    int bias;
    uint16_t infinity;
} half_format;

static const half_format formats[] = {{MU_F16, 10, 15, 0x7C00}, {MU_BF16, 7, 127, 0x7F80}};

/* IEEE 754's definition, for a pattern with no sign. Infinity's gives the next power of two. */
static double defined_value(const half_format *format, unsigned bits) {
    int exponent = (int)(bits >> format->fraction_bits);
    double fraction = ldexp(bits & ((1U << format->fraction_bits) - 1), -format->fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - format->bias)
                    : ldexp(fraction, 1 - format->bias);
}

static float widen(const half_format *format, unsigned bits) {
    uint16_t half = (uint16_t)bits;
    float value = 0;
    mu_dtype_lookup(format->dtype)->widen(&half, &value, 1);
    return value;
}

static uint16_t narrow(const half_format *format, float value) {
    uint16_t half = 0;
    mu_dtype_lookup(format->dtype)->narrow(&value, &half, 1);
    return half;
}

static void assert_narrows(const half_format *format, float value, unsigned bits) {
    assert_int_equal(narrow(format, value), bits);
    assert_int_equal(narrow(format, -value), bits | 0x8000);
}

TEST(every_finite_half_widens_exactly_and_narrows_back) {
    for (const half_format *format = formats; format < formats + MU_COUNT(formats); format++) {
        for (unsigned bits = 0; bits < format->infinity; bits++) {
            assert_true(widen(format, bits) == defined_value(format, bits));
            assert_true(widen(format, bits | 0x8000) == -defined_value(format, bits));
            assert_true(signbit(widen(format, bits | 0x8000)));
            assert_narrows(format, widen(format, bits), bits);
        }
    }
}

TEST(between_any_two_halves_the_nearer_wins_and_a_tie_goes_to_the_even_one) {
    for (const half_format *format = formats; format < formats + MU_COUNT(formats); format++) {
        for (unsigned low = 0; low < format->infinity; low++) {
            float tie = (float)((defined_value(format, low) + defined_value(format, low + 1)) / 2);
            assert_narrows(format, nextafterf(tie, 0), low);
            assert_narrows(format, tie, low + low % 2);
            assert_narrows(format, nextafterf(tie, INFINITY), low + 1);
        }
    }
}

TEST(infinities_and_nans_stay_what_they_are) {
    static const uint32_t nans[] = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF};
    for (const half_format *format = formats; format < formats + MU_COUNT(formats); format++) {
        assert_true(widen(format, format->infinity) == INFINITY);
        assert_narrows(format, INFINITY, format->infinity);
        assert_narrows(format, 0x1.FFFFFEp127F, format->infinity);
        for (unsigned bits = format->infinity + 1U; bits < 0x8000; bits++)
            assert_true(isnan(widen(format, bits)) && isnan(widen(format, bits | 0x8000)));
        for (size_t i = 0; i < MU_COUNT(nans); i++) {
            float value = 0;
            memcpy(&value, &nans[i], sizeof value);
            assert_true((narrow(format, value) & 0x7FFF) > format->infinity);
        }
    }
}

TEST(each_type_is_found_by_name_and_converts_whole_arrays) {
    static const char *const names[] = {"f32", "F32", "f16", "F16", "bf16", "BF16"};
    static const float values[] = {1, -2.5F, 0, 384};
    for (size_t i = 0; i < MU_COUNT(names); i++) {
        const mu_dtype_info *info = mu_dtype_lookup(mu_dtype_named(names[i]));
        assert_string_equal(i % 2 ? info->safetensors_name : info->name, names[i]);
        assert_int_equal(info->bytes, i < 2 ? 4 : 2);
        void *stored = test_malloc(MU_COUNT(values) * info->bytes);
        float back[MU_COUNT(values)];
        info->narrow(values, stored, MU_COUNT(values));
        info->widen(stored, back, MU_COUNT(values));
        assert_memory_equal(back, values, sizeof values);
        test_free(stored);
    }
}

TEST(the_types_of_collectives_are_known_but_not_for_experts) {
    static const struct {
        const char *name;
        size_t bytes;
    } types[] = {{"f64", 8}, {"long double", 16}, {"i8", 1},  {"i16", 2}, {"i32", 4}, {"i64", 8},
                 {"u8", 1},  {"u16", 2},          {"u32", 4}, {"u64", 8}, {"bool", 1}};
    for (mu_dtype dtype = MU_F64; dtype <= MU_BOOL; dtype++) {
        assert_int_equal(mu_dtype_named(types[dtype - MU_F64].name), dtype);
        assert_int_equal(mu_dtype_lookup(dtype)->bytes, types[dtype - MU_F64].bytes);
        assert_int_equal(mu_dtype_lookup(dtype)->integer, dtype >= MU_I8);
        assert_false(mu_dtype_is_for_experts(dtype));
    }
}

TEST(what_is_not_a_type_is_not_found) {
    assert_int_equal(mu_dtype_named("F8_E4M3"), MU_DTYPE_NONE);
    assert_null(mu_dtype_lookup(MU_DTYPE_NONE));
    assert_null(mu_dtype_lookup((mu_dtype)-1));
    assert_null(mu_dtype_lookup((mu_dtype)1000));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_half_widens_exactly_and_narrows_back),
        cmocka_unit_test(between_any_two_halves_the_nearer_wins_and_a_tie_goes_to_the_even_one),
        cmocka_unit_test(infinities_and_nans_stay_what_they_are),
        cmocka_unit_test(each_type_is_found_by_name_and_converts_whole_arrays),
        cmocka_unit_test(the_types_of_collectives_are_known_but_not_for_experts),
        cmocka_unit_test(what_is_not_a_type_is_not_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
