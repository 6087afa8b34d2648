/* The collectives. */
#ifndef MUSTER_METHOD_H
#define MUSTER_METHOD_H

/* The numbers are those of muster.v1.Collective. */
typedef enum mu_collective_method {
    MU_NO_METHOD = 0,
    MU_ALLREDUCE = 1,
    MU_ALLGATHER = 2,
    MU_ALLGATHERV = 3, /* ranks may give different counts */
    MU_BROADCAST = 4,
    MU_BARRIER = 5,
} mu_collective_method;

#endif
