#include "support/testing.h"

#include <math.h>

#include "client/training/selection.h"

enum {
    COUNT = 3000
};

static mu_cut select_largest(const float *values, uint64_t k) {
    static mu_selection selection;
    mu_cut cut;
    mu_selection_begin(&selection, k);
    do {
        mu_selection_count(&selection, values, 17);
        mu_selection_count(&selection, values + 17, COUNT - 17);
    } while (!mu_selection_end_pass(&selection, &cut));
    return cut;
}

/* From zeros and subnormals to 2^24, with more ties for a narrower `spread`. */
static void draw(uint64_t *seed, uint64_t spread, float *out) {
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t bits = test_random(seed);
        float magnitude = ldexpf((float)(bits % spread), -(int)(bits >> 32 & 3) * 49);
        out[i] = bits >> 63 ? -magnitude : magnitude;
    }
}

TEST(the_cut_keeps_exactly_k_of_the_largest) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 100; trial++) {
        float values[COUNT];
        draw(&seed, UINT64_C(1) << trial % 25, values);
        const uint64_t wishes[] = {1, 1 + test_random(&seed) % COUNT, COUNT};
        uint64_t k = wishes[trial % 3];
        mu_cut cut = select_largest(values, k);
        uint64_t above = 0;
        uint64_t equal = 0;
        for (size_t i = 0; i < COUNT; i++) {
            above += fabsf(values[i]) > cut.magnitude;
            equal += fabsf(values[i]) == cut.magnitude;
        }
        assert_int_equal(above + cut.ties, k);
        assert_in_range(cut.ties, 1, equal);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cut_keeps_exactly_k_of_the_largest)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
