/* The average of integers, which is no fold: its sums need a wider type. */
#ifndef MU_KERNELS_AVERAGE_H
#define MU_KERNELS_AVERAGE_H

#include "kernels/reduce.h"

/* As mu_reduce, for MU_OP_AVERAGE and a type of integer. */
void mu_average_integers(const mu_reduction *reduction);

#endif
