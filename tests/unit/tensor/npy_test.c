#include "support/testing.h"

#include <string.h>

#include "base/memory.h"
#include "tensor/npy.h"

#define WITH(descr, order, shape) \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }  \n"

/* In memory of exactly its size, so that a sanitizer sees any read past the end. */
static mu_status parse_bytes(const char *bytes, size_t size, mu_npy *out) {
    MU_SCOPED(mu_free_drop) char *exact = NULL;
    MU_TRY(MU_NEW_ARRAY(exact, size));
    return mu_npy_parse(memcpy(exact, bytes, size), size, out);
}

static mu_status parse_version(char version, const char *text, mu_npy *out) {
    char header[512] = "\x93NUMPY";
    size_t start = version == 1 ? 10 : 12;
    size_t length = strlen(text);
    header[6] = version;
    header[8] = (char)length;
    memcpy(header + start, text, length + 1);
    return parse_bytes(header, start + length, out);
}

static mu_npy parsed(const char *text) {
    mu_npy array = {0};
    assert_ok(parse_version(1, text, &array));
    return array;
}

TEST(each_version_is_read) {
    for (char version = 1; version <= 3; version++) {
        mu_npy array = {0};
        assert_ok(parse_version(version, WITH("'<f4'", "False", "(3, 4)"), &array));
        assert_int_equal(array.dtype, MU_F32);
        assert_int_equal(array.rank, 2);
        assert_int_equal(array.shape[1], 4);
        assert_int_equal(array.bytes, 48);
    }
    assert_fails(parse_version(4, "{}  ", &(mu_npy){0}), MU_INVALID_ARGUMENT, "version 4");
}

TEST(a_header_may_be_spelt_as_other_writers_do) {
    mu_npy array = parsed("{\"shape\":(2,5,),\"fortran_order\":True,\"descr\":\">u2\"}");
    assert_int_equal(array.dtype, MU_U16);
    assert_int_equal(array.bytes, 20);
    assert_true(array.big_endian && array.by_columns);
}

TEST(an_array_may_have_no_dimension_or_no_value) {
    assert_int_equal(parsed(WITH("'<i8'", "False", "()")).bytes, 8);
    assert_int_equal(parsed(WITH("'<i8'", "False", "(4, 0)")).bytes, 0);
}

TEST(an_order_that_makes_no_difference_is_dropped) {
    assert_false(parsed(WITH("'<f4'", "True", "(1, 9, 1)")).by_columns);
    assert_false(parsed(WITH("'>i1'", "False", "(2,)")).big_endian);
}

TEST(what_cannot_be_trained_is_refused_by_name) {
    static const char *const cases[][2] = {
        {WITH("'|O'", "False", "(1,)"), "Python objects"},
        {WITH("'<c8'", "False", "(1,)"), "complex numbers"},
        {WITH("'<U12'", "False", "(1,)"), "text of the type '<U12'"},
        {WITH("'<M8[ns]'", "False", "(1,)"), "dates"},
        {WITH("'<f16'", "False", "(1,)"), "long doubles"},
        {WITH("[('a', '<f4')]", "False", "(1,)"), "records"},
        {WITH("'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "more than 16 dimensions"},
        {WITH("'<f4'", "False", "(4294967296, 4294967296)"), "impossibly large"},
        {WITH("'<f4'", "False", "(18446744073709551616,)"), "malformed"},
        {WITH("'<f4'", "False", "(-1,)"), "malformed"},
        {WITH("'<f4'", "False", "(1 2)"), "malformed"},
        {WITH("'<f4'", "0", "(1,)"), "malformed"},
        {WITH("''", "False", "(1,)"), "malformed"},
        {WITH("'<f4'", "False", "(1,), 'shape': (2,)"), "malformed"},
        {WITH("'<f4'", "False", "(1,)") "more", "malformed"},
        {"{'descr': '<f4', 'shape': (1,)}", "malformed"},
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++)
        assert_fails(parse_version(1, cases[i][0], &(mu_npy){0}), MU_INVALID_ARGUMENT, cases[i][1]);
}

TEST(a_headers_size_is_bounded_before_it_is_read) {
    size_t size = 0;
    assert_fails(mu_npy_header_size("\x93NUMPY\2\0\xff\xff\xff\xff", &size), MU_INVALID_ARGUMENT,
                 "more than 10240 bytes");
    assert_fails(mu_npy_header_size("\x93NUMPY\1\0\1\0{}", &size), MU_INVALID_ARGUMENT,
                 "malformed");
    assert_fails(mu_npy_header_size("PK\3\4 and more", &size), MU_INVALID_ARGUMENT,
                 "not in NumPy's");
}

TEST(what_is_written_is_aligned_and_read_back) {
    uint64_t shape[MU_MAX_RANK] = {0};
    for (size_t i = 1; i < MU_MAX_RANK; i++)
        shape[i] = UINT64_MAX;
    for (mu_dtype dtype = MU_F32; dtype < (mu_dtype)MU_DTYPES; dtype++) {
        assert_int_equal(mu_npy_has_dtype(dtype), dtype != MU_BF16 && dtype != MU_LONG_DOUBLE);
        for (size_t rank = 0; rank <= MU_MAX_RANK && mu_npy_has_dtype(dtype); rank++) {
            mu_npy_header header = mu_npy_write_header(dtype, shape, rank);
            mu_npy array = {0};
            assert_int_equal(header.size % 64, 0);
            assert_ok(parse_bytes(header.bytes, header.size, &array));
            assert_int_equal(array.dtype, dtype);
            assert_int_equal(array.rank, rank);
            assert_memory_equal(array.shape, shape, rank * sizeof *shape);
        }
    }
}

TEST(a_damaged_header_is_refused_or_read_within_bounds) {
    const mu_npy_header sound = mu_npy_write_header(MU_F64, (uint64_t[]){12, 345}, 2);
    mu_npy array = {0};
    for (size_t size = 0; size < sound.size; size++)
        assert_fails(parse_bytes(sound.bytes, size, &array), MU_INVALID_ARGUMENT, "cut short");
    uint64_t seed = 1;
    for (int trial = 0; trial < 20000; trial++) {
        mu_npy_header header = sound;
        header.bytes[test_random(&seed) % MU_MAX(header.size, 1)] = (char)test_random(&seed);
        if (!mu_failed(parse_bytes(header.bytes, header.size, &array)))
            assert_true(mu_npy_has_dtype(array.dtype) && array.rank <= 3);
    }
}

TEST(columns_become_rows_and_big_ends_little) {
    uint16_t values[4][3][2];
    uint16_t expected[2][3][4];
    for (size_t n = 0; n < 24; n++) {
        size_t i = n / 12;
        size_t j = n / 4 % 3;
        size_t k = n % 4;
        expected[i][j][k] = (uint16_t)(1000 + n);
        values[k][j][i] = __builtin_bswap16(expected[i][j][k]);
    }
    uint16_t out[24];
    mu_npy array = parsed(WITH("'>u2'", "True", "(2, 3, 4)"));
    mu_npy_straighten(&array, values, out);
    assert_memory_equal(out, expected, sizeof out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_version_is_read),
        cmocka_unit_test(a_header_may_be_spelt_as_other_writers_do),
        cmocka_unit_test(an_array_may_have_no_dimension_or_no_value),
        cmocka_unit_test(an_order_that_makes_no_difference_is_dropped),
        cmocka_unit_test(what_cannot_be_trained_is_refused_by_name),
        cmocka_unit_test(a_headers_size_is_bounded_before_it_is_read),
        cmocka_unit_test(what_is_written_is_aligned_and_read_back),
        cmocka_unit_test(a_damaged_header_is_refused_or_read_within_bounds),
        cmocka_unit_test(columns_become_rows_and_big_ends_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
