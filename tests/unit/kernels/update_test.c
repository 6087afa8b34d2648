/* Each set's optimisers beside the reference's, which the training tests compare with PyTorch. */
#include <string.h>

#include "support/testing.h"
#include "trial.h"

enum {
    COUNT = 77 /* whole vectors of any width, and a rest */
};

typedef struct run {
    float gradient[COUNT], weights[COUNT], moments[2][COUNT];
    double squares;
} run;

static run train(const mu_kernels *kernels, mu_update_rule rule) {
    const mu_factors factors = {0.5F, 0.01F, 0.99F, {0.9F, 0.999F}, {0.1F, 0.001F}, 3, 1e-8F};
    run self = {0};
    mu_update update = {COUNT, self.gradient, {self.weights, self.weights}, {{NULL}}};
    for (size_t i = 0; i < MU_COUNT(self.moments); i++)
        update.moments[i] = (mu_stepped){self.moments[i], self.moments[i]};
    uint64_t seed = 1;
    for (size_t step = 0; step < 5; step++) {
        float push[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            push[i] = (float)(test_random(&seed) >> 40) * 0x1p-23F - 1;
        kernels->updates.add_share(push, 0.3F, self.gradient, COUNT);
        kernels->updates.by_rule[rule](&factors, &update);
    }
    self.squares = kernels->updates.sum_squares(self.weights, COUNT);
    return self;
}

static void check_rules(const mu_kernels *kernels) {
    mu_kernels reference;
    assert_ok(mu_kernels_choose("reference", &reference));
    for (mu_update_rule rule = MU_UPDATE_SGD; rule < MU_UPDATE_RULES; rule++) {
        run got = train(kernels, rule);
        run expected = train(&reference, rule);
        assert_true(got.squares > 0);
        assert_memory_equal((char *)&got, (char *)&expected, sizeof got);
    }
}

TEST(every_set_takes_the_same_steps) {
    for_each_set(check_rules);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_set_takes_the_same_steps)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
