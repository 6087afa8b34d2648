/* An expert as the kernels see it. */
#ifndef MU_KERNELS_EXPERT_H
#define MU_KERNELS_EXPERT_H

#include <stdatomic.h>

#include "kernels/arena.h"
#include "kernels/compute.h"
#include "kernels/matrix.h"

struct mu_expert {
    mu_expert_shape shape;
    mu_matrix matrices[MU_PROJECTIONS];
    float *biases[MU_PROJECTIONS]; /* NULL, or for whole panels */
    mu_block memory;
    atomic_size_t owners;
};

/* mu_expert_create, with memory from `arena`. */
MU_MUST_USE mu_status mu_expert_pack(mu_arena *arena, const mu_expert_shape *shape,
                                     mu_expert_source source, mu_expert **out);

#endif
