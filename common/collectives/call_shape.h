/* All that the ranks of a call must agree on. */
#ifndef MU_COLLECTIVES_CALL_SHAPE_H
#define MU_COLLECTIVES_CALL_SHAPE_H

#include "tensor/piece.h"

/* What does not bear on the method is zero. */
typedef struct mu_call_shape {
    mu_collective_method method;
    mu_dtype dtype; /* may be unknown, but in an Allreduce */
    mu_op op;
    uint32_t root;
    bool sized;      /* a unary call to Broadcast does not know the root's size */
    uint64_t size;   /* of the rank's whole tensor */
    uint64_t length; /* of the bytes in this piece that count */
    bool whole;      /* the caller expects the whole result at once */
    bool cut;        /* there are more bytes than these */
} mu_call_shape;

/* Fails, naming the rank, if no call could have this piece in it. */
MU_MUST_USE mu_status mu_call_shape_of(const mu_piece *piece, uint32_t world_size,
                                       mu_call_shape *out);

/* Whether `shape` agrees with all that `agreed` stands for. If so, it now stands for that too. */
bool mu_call_shape_merge(mu_call_shape *agreed, const mu_call_shape *shape);

typedef struct mu_call_text {
    char text[128];
} mu_call_text;

/* "Allreduce (sum) of 64 bytes of f32" */
mu_call_text mu_call_shape_describe(const mu_call_shape *shape);

#endif
