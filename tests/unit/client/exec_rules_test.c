#include "client/exec_rules.h"

#include "support/testing.h"

static mu_status measure(mu_dtype rows, mu_dtype output) {
    mu_exec_request request = {.rows.dtype = rows, .output_dtype = output};
    return mu_exec_measure(&request, 8, 1, 1, &(mu_exec_sizes){0});
}

TEST(an_exec_refuses_the_types_of_collectives) {
    for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++)
        assert_ok(measure(dtype, dtype));
    for (mu_dtype dtype = MU_F64; dtype <= MU_U64; dtype++) {
        assert_fails(measure(dtype, MU_F32), MU_INVALID_ARGUMENT, "the type of the rows is");
        assert_fails(measure(MU_F32, dtype), MU_INVALID_ARGUMENT, "the type of the output is");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exec_refuses_the_types_of_collectives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
