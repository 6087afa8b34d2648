#include "support/testing.h"

#include "base/buffer.h"
#include "base/memory.h"

TEST(bytes_leave_in_the_order_that_they_came) {
    MU_SCOPED(mu_buffer_clear) mu_buffer buffer = {0};
    uint64_t seed = 1;
    size_t added = 0;
    size_t taken = 0;
    for (int step = 0; step < 2000; step++) {
        size_t size = test_random(&seed) % (step % 100 ? 300 : 300000);
        uint8_t *room = NULL;
        assert_ok(mu_buffer_extend(&buffer, size, &room));
        for (size_t i = 0; i < size; i++)
            room[i] = (uint8_t)(added++ % 251);
        size = test_random(&seed) % (buffer.size + 1);
        for (size_t i = 0; i < size; i++)
            assert_int_equal(mu_buffer_data(&buffer)[i], taken++ % 251);
        mu_buffer_consume(&buffer, size);
        assert_int_equal(buffer.size, added - taken);
    }
}

TEST(a_size_that_cannot_be_had_changes_nothing) {
    MU_SCOPED(mu_buffer_clear) mu_buffer buffer = {0};
    assert_ok(mu_buffer_append(&buffer, "abc", 4));
    uint8_t *room = NULL;
    assert_fails(mu_buffer_extend(&buffer, SIZE_MAX - 1, &room), MU_RESOURCE_EXHAUSTED, "");
    assert_string_equal((char *)mu_buffer_data(&buffer), "abc");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_leave_in_the_order_that_they_came),
        cmocka_unit_test(a_size_that_cannot_be_had_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
