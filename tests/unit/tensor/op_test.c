#include "tensor/op.h"

#include "base/memory.h"
#include "support/testing.h"

TEST(each_operation_has_a_name_and_no_other_number_does) {
    static const char *const names[] = {"sum",     "min",         "max",        "product",
                                        "average", "bitwise and", "bitwise or", "bitwise xor"};
    for (size_t i = 0; i < MU_COUNT(names); i++)
        assert_string_equal(mu_op_name((mu_op)(MU_OP_SUM + i)), names[i]);
    assert_null(mu_op_name(MU_OP_NONE));
    assert_null(mu_op_name((mu_op)9));
    assert_null(mu_op_name((mu_op)-1));
}

TEST(only_bitwise_operations_on_floats_are_refused) {
    for (mu_dtype dtype = MU_F32; dtype <= MU_U64; dtype++)
        for (mu_op op = MU_OP_SUM; op <= MU_OP_XOR; op++)
            if (op >= MU_OP_AND && dtype <= MU_LONG_DOUBLE)
                assert_fails(mu_op_check(op, dtype), MU_INVALID_ARGUMENT, "is for integers");
            else
                assert_ok(mu_op_check(op, dtype));
}

TEST(a_refusal_names_its_cause) {
    assert_fails(mu_op_check(MU_OP_SUM, MU_DTYPE_NONE), MU_INVALID_ARGUMENT, "no type was given");
    assert_fails(mu_op_check(MU_OP_SUM, (mu_dtype)15), MU_INVALID_ARGUMENT, "unknown type 15");
    assert_fails(mu_op_check(MU_OP_OR, MU_BOOL), MU_INVALID_ARGUMENT, "bool cannot be reduced");
    assert_fails(mu_op_check(MU_OP_NONE, MU_I8), MU_INVALID_ARGUMENT, "unknown operation 0");
    assert_fails(mu_op_check((mu_op)-1, MU_I8), MU_INVALID_ARGUMENT, "unknown operation -1");
    assert_fails(mu_op_check(MU_OP_XOR, MU_F64), MU_INVALID_ARGUMENT,
                 "bitwise xor is for integers, not f64");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_operation_has_a_name_and_no_other_number_does),
        cmocka_unit_test(only_bitwise_operations_on_floats_are_refused),
        cmocka_unit_test(a_refusal_names_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
