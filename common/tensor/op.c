#include "tensor/op.h"

#include "base/memory.h"

static const struct {
    const char *name;
    bool bitwise;
} ops[MU_OPS] = {
    [MU_OP_SUM] = {"sum", false},         [MU_OP_MIN] = {"min", false},
    [MU_OP_MAX] = {"max", false},         [MU_OP_PRODUCT] = {"product", false},
    [MU_OP_AVERAGE] = {"average", false}, [MU_OP_AND] = {"bitwise and", true},
    [MU_OP_OR] = {"bitwise or", true},    [MU_OP_XOR] = {"bitwise xor", true},
};

const char *mu_op_name(mu_op op) {
    return (size_t)op < MU_COUNT(ops) ? ops[op].name : NULL;
}

mu_status mu_op_check(mu_op op, mu_dtype dtype) {
    const mu_dtype_info *type = mu_dtype_lookup(dtype);
    if (dtype == MU_DTYPE_NONE)
        return MU_ERROR(MU_INVALID_ARGUMENT, "no type was given for the values");
    if (!type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown type %d of values", (int)dtype);
    if (!mu_op_name(op))
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown operation %d", (int)op);
    if (dtype == MU_BOOL)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "bool cannot be reduced; send it as u8, with max for any and min for all");
    if (ops[op].bitwise && !type->integer)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is for integers, not %s", ops[op].name,
                        type->name);
    return MU_OK;
}
