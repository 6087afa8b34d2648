/* Deciding which worker holds which expert: a pure function. */
#ifndef MU_COORDINATOR_EXPERTS_PLACEMENT_H
#define MU_COORDINATOR_EXPERTS_PLACEMENT_H

#include <stdbool.h>

#include "base/memory.h"

/* The flags of one expert on one worker. */
enum {
    MU_COPY_PLANNED = 1, /* as one of the replicas */
    MU_COPY_EXTRA = 2,   /* planned beyond those */
    MU_COPY_HELD = 4,
    MU_COPY_RETIRED = 8, /* held no longer, but still in the worker's memory */
    MU_COPY_WANTED = MU_COPY_PLANNED | MU_COPY_EXTRA,
};

/* A copy that should move stays where it is if there is no room for it elsewhere. */
typedef enum mu_stance {
    MU_STANCE_OPEN,
    MU_STANCE_KEEPING, /* it neither gains nor loses */
    MU_STANCE_FAILING, /* what it does not hold yet should move */
    MU_STANCE_LEAVING, /* all should move */
} mu_stance;

typedef struct mu_candidate {
    mu_stance stance;
    uint32_t host;   /* below the count of candidates, and the same for those on one machine */
    double speed;    /* above 0 */
    uint64_t memory; /* for this model, with what that takes already */
    uint8_t *copies; /* by layer and then by expert */
} mu_candidate;

typedef struct mu_demand {
    uint32_t layers, experts;
    const uint64_t *expert_bytes; /* by layer; 0 for a dense one */
    uint32_t replicas;
    const float *traffic; /* as `copies`; may be NULL */
} mu_demand;

/* The copies that have no place on a worker that can keep them. */
typedef struct mu_shortfall {
    size_t copies;
    uint64_t bytes;
} mu_shortfall;

/* Changes the candidates' plans, as little as it can, so that:
 *
 *  - an expert's replicas are on different workers, and on as many hosts as have the memory;
 *  - each worker has a part of every layer, in proportion to its speed as far as its memory allows;
 *  - experts that take over twice their even share of a layer's time have extra copies.
 *
 * A copy that is held takes memory until it is dropped, as it serves until its successor does. A
 * plan that is nearly even is left alone. */
MU_MUST_USE mu_status mu_place(const mu_demand *demand, mu_candidate *candidates, size_t count,
                               mu_shortfall *out);

#endif
