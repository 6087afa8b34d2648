#include "base/reader.h"
#include "support/testing.h"

static const uint8_t bytes[] = {0xFF, 1, 2, 3, 4, 5, 6, 7, 8, 9};

TEST(reads_are_little_endian_and_need_no_alignment) {
    mu_reader reader = mu_reader_of(bytes, sizeof bytes);
    const void *first = NULL;
    uint64_t value = 0;
    assert_ok(mu_reader_array(&reader, 1, 1, &first));
    assert_ok(mu_reader_u64(&reader, &value));
    assert_ptr_equal(first, bytes);
    assert_int_equal(value, 0x0807060504030201);
    assert_int_equal(reader.left, 1);
}

TEST(a_read_past_the_end_or_an_overflow_consumes_nothing) {
    mu_reader reader = mu_reader_of(bytes, 7);
    const void *items = NULL;
    uint64_t value = 0;
    assert_fails(mu_reader_u64(&reader, &value), MU_DATA_LOSS, "7 are left");
    assert_fails(mu_reader_array(&reader, UINT64_C(1) << 62, 4, &items), MU_DATA_LOSS, "truncated");
    assert_ok(mu_reader_array(&reader, 7, 1, &items));
    assert_ptr_equal(items, bytes);
    assert_ok(mu_reader_array(&reader, 0, 8, &items));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_are_little_endian_and_need_no_alignment),
        cmocka_unit_test(a_read_past_the_end_or_an_overflow_consumes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
