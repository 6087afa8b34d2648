#include <math.h>

#include "coordinator/training/tally.h"
#include "support/testing.h"

static void add_step(mu_curve *curve, uint64_t step, double loss) {
    mu_tally tally = {.step = step};
    mu_tally_add(&tally, 1, loss, NULL, 0);
    mu_curve_add(curve, &tally);
}

TEST(a_long_curve_keeps_the_mean_of_each_stretch_of_steps) {
    mu_curve curve = {0};
    for (uint64_t step = 1; step <= 1001; step++)
        add_step(&curve, step, (double)step);
    MU_SCOPED(mu_messages_clear) mu_messages out = {0};
    assert_ok(mu_curve_describe(&curve, "r", &out));
    const mu_pb_loss_curve *drawn = *(mu_pb_loss_curve **)out.items;
    assert_int_equal(drawn->n_steps, 251);
    for (size_t i = 0; i < 250; i++) {
        assert_int_equal(drawn->steps[i], 4 * (i + 1));
        assert_true(drawn->losses[i] == (double)drawn->steps[i] - 1.5);
    }
    assert_true(drawn->steps[250] == 1001 && drawn->losses[250] == 1001);
}

TEST(a_step_with_no_finite_loss_has_no_point) {
    mu_curve curve = {0};
    add_step(&curve, 1, NAN);
    add_step(&curve, 2, 0.5);
    MU_SCOPED(mu_messages_clear) mu_messages out = {0};
    assert_ok(mu_curve_describe(&curve, "r", &out));
    const mu_pb_loss_curve *drawn = *(mu_pb_loss_curve **)out.items;
    assert_int_equal(drawn->n_steps, 1);
    assert_int_equal(drawn->steps[0], 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_curve_keeps_the_mean_of_each_stretch_of_steps),
        cmocka_unit_test(a_step_with_no_finite_loss_has_no_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
