/* One rank's side of one call: cutting it into parts as JobTerms says, and putting the results in
 * their places. No I/O. */
#ifndef MU_CLIENT_COLLECTIVES_CONTRIBUTION_H
#define MU_CLIENT_COLLECTIVES_CONTRIBUTION_H

#include <muster/collective.h>

#include "base/list.h"
#include "rpc/collective.h"

typedef struct mu_contribution {
    mu_list link;
    mu_collective call;
    uint64_t sequence;
    uint32_t rank, world_size;
    size_t value_bytes, bytes; /* of this rank's tensor */
    size_t head, step;

    uint64_t parts; /* at least; more may follow until `sized` */
    bool sized;
    uint64_t sent, answered;

    /* Of an AllgatherV. */
    uint64_t *sizes;
    unsigned char *gathered;
} mu_contribution;

/* Checks what must be right for the call to be sent at all. The server judges the rest, so that
 * every rank hears of it. */
MU_MUST_USE mu_status mu_contribution_create(const mu_collective *call,
                                             const mu_pb_job_terms *terms, uint32_t rank,
                                             uint64_t sequence, mu_contribution **out);

/* Takes it out of its list. */
void mu_contribution_destroy(mu_contribution *contribution);
MU_DEFINE_DROP(mu_contribution, mu_contribution_destroy);

/* Describes the call in `piece`, with a copy of the part's data for the caller to release. A part
 * can be cut again until its result is absorbed. */
MU_MUST_USE mu_status mu_contribution_cut(const mu_contribution *contribution, uint64_t part,
                                          mu_piece *piece);

/* Once for each part. */
MU_MUST_USE mu_status mu_contribution_absorb(mu_contribution *contribution,
                                             const mu_collective_reply *reply);

static inline bool mu_contribution_is_done(const mu_contribution *contribution) {
    return contribution->answered == contribution->parts;
}

#endif
