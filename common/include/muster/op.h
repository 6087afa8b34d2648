/* The ways to reduce values. */
#ifndef MUSTER_OP_H
#define MUSTER_OP_H

/* The numbers are those of muster.v1.Operation. */
typedef enum mu_op {
    MU_OP_NONE = 0,
    MU_OP_SUM = 1,
    MU_OP_MIN = 2,
    MU_OP_MAX = 3,
    MU_OP_PRODUCT = 4,
    MU_OP_AVERAGE = 5, /* of integers, the exact sum divided and rounded towards zero */
    MU_OP_AND = 6,     /* this and the next two are bitwise, and for integers alone */
    MU_OP_OR = 7,
    MU_OP_XOR = 8,
} mu_op;

#endif
