/* Every fact about a way to reduce values. */
#ifndef MU_TENSOR_OP_H
#define MU_TENSOR_OP_H

#include <muster/op.h>

#include "base/status.h"
#include "tensor/dtype.h"

enum {
    MU_OPS = MU_OP_XOR + 1
};

/* NULL when `op`, which may come from a peer, is not an operation. */
const char *mu_op_name(mu_op op);

/* INVALID_ARGUMENT unless both exist and the operation applies to the type. */
MU_MUST_USE mu_status mu_op_check(mu_op op, mu_dtype dtype);

#endif
