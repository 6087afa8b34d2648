/* Deciding which worker holds which expert: a pure function. */
#ifndef MU_COORDINATOR_EXPERTS_PLACEMENT_H
#define MU_COORDINATOR_EXPERTS_PLACEMENT_H

#include "rpc/control.h"
#include "tensor/manifest.h"

typedef struct mu_candidate {
    const char *id;
    const char *address;
    uint32_t cores; /* at least 1 */
    uint64_t free_bytes;
} mu_candidate;

/* Adds a mu_pb_share for each candidate that gets experts. Each gets a part of every layer, so that
 * all work at once, in proportion to its cores as far as its memory allows. The copies of an expert
 * are on different workers. A model that does not fit is refused, with the numbers.
 * `expert_bytes` is by layer. */
MU_MUST_USE mu_status mu_place(const mu_manifest *manifest, const uint64_t *expert_bytes,
                               uint32_t replicas, const mu_candidate *candidates, size_t count,
                               mu_messages *shares);

#endif
