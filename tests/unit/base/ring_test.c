#include "support/testing.h"

#include <string.h>

#include "base/ring.h"

static mu_ring *new_ring(void) {
    mu_ring *ring = aligned_alloc(alignof(mu_ring), sizeof *ring);
    return memset(ring, 0, sizeof *ring);
}

TEST(bytes_come_out_in_order_across_the_end) {
    MU_SCOPED(mu_free_drop) mu_ring *ring = new_ring();
    mu_ring_end writer = {ring, .writes = true};
    mu_ring_end reader = {ring, .writes = false};
    static uint8_t sent[300007];
    static uint8_t got[sizeof sent];
    uint64_t seed = 1;
    for (int round = 0; round < 10; round++) {
        for (size_t i = 0; i < sizeof sent; i++)
            sent[i] = (uint8_t)test_random(&seed);
        mu_ring_write(&writer, sent, sizeof sent);
        assert_int_equal(mu_ring_available(&reader), 0);
        assert_false(mu_ring_commit(&writer));
        assert_int_equal(mu_ring_available(&reader), sizeof sent);
        mu_ring_read(&reader, got, sizeof got);
        assert_int_equal(mu_ring_available(&writer), MU_RING_BYTES - sizeof sent);
        assert_false(mu_ring_commit(&reader));
        assert_true(memcmp(got, sent, sizeof sent) == 0);
    }
}

TEST(a_dozing_end_is_woken_once) {
    MU_SCOPED(mu_free_drop) mu_ring *ring = new_ring();
    mu_ring_end writer = {ring, .writes = true};
    mu_ring_end reader = {ring, .writes = false};
    mu_ring_doze(&reader);
    assert_true(mu_ring_commit(&writer));
    assert_false(mu_ring_commit(&writer));
    mu_ring_doze(&writer);
    mu_ring_rouse(&writer);
    assert_false(mu_ring_commit(&reader));
}

TEST(a_mark_that_is_out_of_reach_makes_nothing_available) {
    MU_SCOPED(mu_free_drop) mu_ring *ring = new_ring();
    ring->writer.at = ring->reader.at = UINT64_MAX / 2;
    assert_int_equal(mu_ring_available(&(mu_ring_end){ring, .writes = true}), 0);
    assert_int_equal(mu_ring_available(&(mu_ring_end){ring, .writes = false}), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_come_out_in_order_across_the_end),
        cmocka_unit_test(a_dozing_end_is_woken_once),
        cmocka_unit_test(a_mark_that_is_out_of_reach_makes_nothing_available),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
