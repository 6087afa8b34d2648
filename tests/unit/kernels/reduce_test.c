/* Every set's reductions, bit for bit, against arithmetic on one value at a time. */
#include "kernels/reduce.h"

#include <math.h>

#include "kernels/compute.h"
#include "kernels/dispatch.h"
#include "support/testing.h"

enum {
    MOST_SETS = 4,
    MOST_INPUTS = 65536,
};

__extension__ typedef __int128 int128;

typedef union value {
    unsigned char bytes[16];
    uint64_t bits;
    float f32;
    double f64;
    long double f80;
} value;

static mu_kernels sets[MOST_SETS];
static size_t set_count;

static int choose_sets(__attribute__((unused)) void **state) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    assert_in_range(isas.count, 1, MOST_SETS);
    for (; set_count < isas.count; set_count++)
        assert_ok(mu_kernels_choose(isas.items[set_count], &sets[set_count]));
    return 0;
}

static size_t size_of(mu_dtype dtype) {
    return mu_dtype_lookup(dtype)->bytes;
}

static value value_at(mu_dtype dtype, const void *values, size_t place) {
    value result = {{0}};
    memcpy(&result, (const char *)values + place * size_of(dtype), size_of(dtype));
    return result;
}

static long double to_real(mu_dtype dtype, value from) {
    if (dtype == MU_LONG_DOUBLE || dtype == MU_F64)
        return dtype == MU_F64 ? from.f64 : from.f80;
    float wide = 0;
    mu_dtype_lookup(dtype)->widen(&from, &wide, 1);
    return wide;
}

static value from_real(mu_dtype dtype, long double real) {
    value result = {{0}};
    if (dtype == MU_LONG_DOUBLE)
        memcpy(&result, &real, LDBL_MANT_DIG == 64 ? 10 : 16);
    else if (dtype == MU_F64)
        result.f64 = (double)real;
    else
        mu_dtype_lookup(dtype)->narrow(&(float){(float)real}, &result, 1);
    return result;
}

/* One step of arithmetic, rounded as the type's own is. */
#define ROUNDED(dtype, a, operator, b)                           \
    ((dtype) == MU_LONG_DOUBLE ? (a) operator(b)                 \
     : (dtype) == MU_F64       ? (double)(a) operator(double)(b) \
                               : (float)(a)                      \
                           operator(float)(b))

static long double real_step(mu_dtype dtype, mu_op op, long double a, long double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    if (op == MU_OP_PRODUCT)
        return ROUNDED(dtype, a, *, b);
    if (op == MU_OP_SUM || op == MU_OP_AVERAGE)
        return ROUNDED(dtype, a, +, b);
    bool below = a == b ? copysignl(1, a) < copysignl(1, b) : a < b;
    return below == (op == MU_OP_MIN) ? a : b;
}

static value expect_real(const mu_reduction *asked, size_t place) {
    mu_dtype dtype = asked->dtype;
    long double result = to_real(dtype, value_at(dtype, asked->inputs[0], place));
    for (size_t i = 1; i < asked->input_count; i++)
        result = real_step(dtype, asked->op, result,
                           to_real(dtype, value_at(dtype, asked->inputs[i], place)));
    if (asked->op == MU_OP_AVERAGE)
        result = ROUNDED(dtype, result, /, asked->input_count);
    return from_real(dtype, isnan(result) ? NAN : result);
}

static int128 to_integer(mu_dtype dtype, value from) {
    int128 range = (int128)1 << 8 * size_of(dtype);
    return dtype < MU_U8 && from.bits >= range / 2 ? from.bits - range : from.bits;
}

static int128 integer_step(mu_op op, int128 a, int128 b) {
    switch (op) {
    case MU_OP_MIN:
        return MU_MIN(a, b);
    case MU_OP_MAX:
        return MU_MAX(a, b);
    case MU_OP_PRODUCT:
        return (uint64_t)((uint64_t)a * (uint64_t)b);
    case MU_OP_AND:
        return a & b;
    case MU_OP_OR:
        return a | b;
    case MU_OP_XOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static value expect_integer(const mu_reduction *asked, size_t place) {
    mu_dtype dtype = asked->dtype;
    int128 result = to_integer(dtype, value_at(dtype, asked->inputs[0], place));
    for (size_t i = 1; i < asked->input_count; i++)
        result = integer_step(asked->op, result,
                              to_integer(dtype, value_at(dtype, asked->inputs[i], place)));
    if (asked->op == MU_OP_AVERAGE)
        result /= (int128)asked->input_count;
    return (value){.bits = (uint64_t)result};
}

static value expect(const mu_reduction *asked, size_t place) {
    if (asked->input_count > 1)
        return asked->dtype >= MU_I8 ? expect_integer(asked, place) : expect_real(asked, place);
    value only = value_at(asked->dtype, asked->inputs[0], place);
    if (LDBL_MANT_DIG == 64)
        memset(only.bytes + 10, 0, 6);
    return only;
}

/* One value in `rarity` is an extreme. Other floats are near 1, so that order and rounding show. */
static value draw(mu_dtype dtype, uint64_t rarity, uint64_t *seed) {
    static const long double extremes[] = {0,
                                           0,
                                           0,
                                           0,
                                           INFINITY,
                                           NAN,
                                           NAN,
                                           65504,
                                           0x1p-24L,
                                           0x1p-133L,
                                           FLT_TRUE_MIN,
                                           FLT_MAX,
                                           DBL_TRUE_MIN,
                                           DBL_MAX,
                                           LDBL_MAX};
    bool extreme = test_random(seed) % rarity == 0;
    uint64_t bits = test_random(seed);
    if (dtype >= MU_I8) {
        uint64_t top = (uint64_t)1 << (8 * size_of(dtype) - 1);
        const uint64_t ends[] = {0, 1, top - 1, top, UINT64_MAX};
        return (value){.bits = extreme ? ends[bits % MU_COUNT(ends)] : bits | (rarity > 8)};
    }
    long double real = extreme ? extremes[bits % MU_COUNT(extremes)] : 0.5L + bits * 0x1p-64L;
    value result = from_real(dtype, test_random(seed) >> 63 ? -real : real);
    if (isnan(real))
        result.bytes[0] |= (unsigned char)(bits >> 56); /* a payload */
    if (LDBL_MANT_DIG == 64)
        memcpy(result.bytes + 10, &bits, 6);
    return result;
}

typedef struct shape {
    size_t inputs, count;
    size_t alias; /* the input that is also the output, or else `inputs` */
} shape;

static void check_set(const mu_kernels *kernels, const mu_reduction *asked, const void *expected) {
    size_t size = size_of(asked->dtype);
    mu_reduce(kernels, asked);
    for (size_t at = 0; at < asked->count * size; at += size)
        if (memcmp((char *)asked->out + at, (const char *)expected + at, size) != 0)
            fail_msg("%s: the %s of %zu inputs of %zu %s differs at %zu", kernels->isa,
                     mu_op_name(asked->op), asked->input_count, asked->count,
                     mu_dtype_lookup(asked->dtype)->name, at / size);
}

/* The inputs and then a spare output lie end to end, so most are aligned for no vector. */
static void check(mu_dtype dtype, mu_op op, shape asked, uint64_t *seed) {
    static const void *inputs[MOST_INPUTS];
    size_t size = size_of(dtype);
    size_t bytes = asked.count * size;
    size_t total = (asked.inputs + 1) * bytes;
    MU_SCOPED(mu_free_drop) char *original = NULL;
    MU_SCOPED(mu_free_drop) char *memory = NULL;
    MU_SCOPED(mu_free_drop) char *expected = NULL;
    assert_ok(MU_NEW_ARRAY(original, total));
    assert_ok(MU_NEW_ARRAY(memory, total));
    assert_ok(MU_NEW_ARRAY(expected, bytes));
    for (size_t at = 0; at < total; at += size) {
        value drawn = draw(dtype, asked.inputs, seed);
        memcpy(original + at, &drawn, size);
    }
    memcpy(memory, original, total);
    for (size_t i = 0; i < asked.inputs; i++)
        inputs[i] = memory + i * bytes;
    size_t out = asked.alias * bytes;
    mu_reduction reduction = {dtype, op, inputs, asked.inputs, asked.count, memory + out};
    for (size_t place = 0; place < asked.count; place++) {
        value result = expect(&reduction, place);
        memcpy(expected + place * size, &result, size);
    }
    for (size_t set = 0; set < set_count; set++) {
        check_set(&sets[set], &reduction, expected);
        memcpy(memory + out, original + out, bytes);
        assert_true(memcmp(memory, original, total) == 0);
    }
}

static void check_every_kind(shape asked) {
    uint64_t seed = asked.inputs << 20 | asked.count;
    for (mu_dtype dtype = MU_F32; dtype <= MU_U64; dtype++)
        for (mu_op op = MU_OP_SUM; op <= (dtype >= MU_I8 ? MU_OP_XOR : MU_OP_AVERAGE); op++)
            check(dtype, op, asked, &seed);
}

TEST(every_count_up_to_two_vectors_matches) {
    for (size_t count = 0; count <= 129; count++)
        check_every_kind((shape){2 + count % 2, count, 2 + count % 2});
}

TEST(counts_at_the_end_of_a_block_match) {
    for (size_t count = 8191; count <= 8193; count++)
        check_every_kind((shape){3, count, count % 4});
}

TEST(the_output_may_be_any_input) {
    for (size_t inputs = 2; inputs <= 4; inputs++)
        for (size_t alias = 0; alias < inputs; alias++)
            check_every_kind((shape){inputs, 603, alias});
}

TEST(one_input_is_copied) {
    check_every_kind((shape){1, 0, 1});
    check_every_kind((shape){1, 99, 0});
    check_every_kind((shape){1, 99, 1});
}

TEST(many_inputs_fold_in_rank_order) {
    for (size_t inputs = 5; inputs <= 17; inputs++)
        check_every_kind((shape){inputs, 67, inputs - 1});
    check_every_kind((shape){256, 67, 0});
}

static void assert_reduces(mu_reduction asked, const void *expected) {
    value out;
    asked.count = 1;
    asked.out = &out;
    for (size_t set = 0; set < set_count; set++)
        check_set(&sets[set], &asked, expected);
}

TEST(the_average_of_the_most_inputs_at_an_integers_limit_is_that_limit) {
    static const void *inputs[MOST_INPUTS];
    uint64_t limit = 0;
    for (size_t i = 0; i < MOST_INPUTS; i++)
        inputs[i] = &limit;
    for (mu_dtype dtype = MU_I8; dtype <= MU_U64; dtype++) {
        uint64_t top = (uint64_t)1 << (8 * size_of(dtype) - 1);
        const uint64_t limits[] = {top - 1, top, UINT64_MAX};
        for (size_t i = 0; i < MU_COUNT(limits); i++) {
            limit = limits[i];
            assert_reduces((mu_reduction){dtype, MU_OP_AVERAGE, inputs, .input_count = MOST_INPUTS},
                           &limit);
        }
    }
}

#define assert_three(type, dtype, op, a, b, c, result)                                             \
    assert_reduces((mu_reduction){dtype, op, (const void *[]){&(type){a}, &(type){b}, &(type){c}}, \
                                  .input_count = 3},                                               \
                   &(type){result})

TEST(worked_examples_hold) {
    assert_three(int8_t, MU_I8, MU_OP_SUM, 127, 1, 1, -127);
    assert_three(int32_t, MU_I32, MU_OP_AVERAGE, -3, -3, -2, -2);
    assert_three(float, MU_F32, MU_OP_SUM, 1, 0x1p24F, -0x1p24F, 0);
    assert_three(double, MU_F64, MU_OP_MIN, 0.0, -0.0, 0.0, -0.0);
    assert_three(double, MU_F64, MU_OP_MAX, -0.0, 0.0, -0.0, 0.0);
    assert_three(uint32_t, MU_F32, MU_OP_MAX, 0, 0xFF800001, 0x7F800000, 0x7FC00000);
    /* 256 + 1 + 1, where rounding each step would give 256. */
    assert_three(uint16_t, MU_BF16, MU_OP_SUM, 0x4380, 0x3F80, 0x3F80, 0x4381);
    /* The greatest f16, whose sum fits only in f32. */
    assert_three(uint16_t, MU_F16, MU_OP_AVERAGE, 0x7BFF, 0x7BFF, 0x7BFF, 0x7BFF);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_count_up_to_two_vectors_matches),
        cmocka_unit_test(counts_at_the_end_of_a_block_match),
        cmocka_unit_test(the_output_may_be_any_input),
        cmocka_unit_test(one_input_is_copied),
        cmocka_unit_test(many_inputs_fold_in_rank_order),
        cmocka_unit_test(the_average_of_the_most_inputs_at_an_integers_limit_is_that_limit),
        cmocka_unit_test(worked_examples_hold),
    };
    return cmocka_run_group_tests(tests, choose_sets, NULL);
}
