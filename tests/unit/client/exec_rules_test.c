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

TEST(the_limits_hold_to_the_last_row_and_pair) {
    mu_exec_request request = {.rows.dtype = MU_BF16};
    mu_exec_sizes sizes;
    const size_t most = MU_MAX_EXEC_BYTES / 2048;
    assert_ok(mu_exec_measure(&request, 1024, most, most, &sizes));
    assert_fails(mu_exec_measure(&request, 1024, most + 1, 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "input");
    assert_fails(mu_exec_measure(&request, 1024, UINT64_MAX / 2 + 2, 1, &sizes),
                 MU_RESOURCE_EXHAUSTED, "input");
    assert_fails(mu_exec_measure(&request, 1024, 1, most + 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "output");
    request.weighted = true;
    assert_ok(mu_exec_measure(&request, 1024, most / 2, MU_MAX_EXEC_PAIRS, &sizes));
    assert_fails(mu_exec_measure(&request, 1024, most / 2 + 1, 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "output");
    assert_fails(mu_exec_measure(&request, 1024, 1, MU_MAX_EXEC_PAIRS + 1, &sizes),
                 MU_RESOURCE_EXHAUSTED, "pairs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exec_refuses_the_types_of_collectives),
        cmocka_unit_test(the_limits_hold_to_the_last_row_and_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
