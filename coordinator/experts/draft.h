/* A placement while it is being worked out. Private to placement.c and its steps. */
#ifndef MU_COORDINATOR_EXPERTS_DRAFT_H
#define MU_COORDINATOR_EXPERTS_DRAFT_H

#include "coordinator/experts/placement.h"

#define MU_NOBODY UINT32_MAX

/* Sizes are in bytes. */
typedef struct mu_berth {
    mu_candidate candidate;
    double quota;
    uint64_t planned;
    uint64_t used;    /* what is planned, and what it holds besides */
    uint32_t *counts; /* of planned copies, by layer */
} mu_berth;

/* An expert is known by its place in `copies`. */
typedef struct mu_draft {
    const mu_demand *demand;
    size_t places;
    mu_berth *berths;
    uint32_t count;
    uint32_t per_host; /* the most copies of an expert that one should have */
    uint64_t model_bytes, smallest_bytes, largest_bytes;

    /* Who is planned to hold each expert. */
    uint32_t *holders; /* [places, stride] */
    uint32_t *holder_counts;
    size_t stride;
    uint32_t *layer_counts; /* behind the berths' */
} mu_draft;

/* Extra copies count as planned, and keep their flag. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_draft_begin(const mu_demand *demand, const mu_candidate *candidates,
                                     uint32_t count, mu_draft *out);
void mu_draft_clear(mu_draft *draft);

/* Gives each open berth its quota, and chooses `per_host`. */
MU_MUST_USE mu_status mu_draft_apportion(mu_draft *draft);

static inline uint64_t mu_draft_bytes(const mu_draft *draft, size_t place) {
    return draft->demand->expert_bytes[place / draft->demand->experts];
}

static inline uint32_t *mu_draft_holders(const mu_draft *draft, size_t place) {
    return draft->holders + place * draft->stride;
}

static inline uint8_t *mu_draft_flags(const mu_draft *draft, uint32_t worker, size_t place) {
    return &draft->berths[worker].candidate.copies[place];
}

void mu_draft_add(mu_draft *draft, uint32_t worker, size_t place);
void mu_draft_remove(mu_draft *draft, uint32_t worker, size_t place);

/* Whether a planned copy may stay, as far as its worker goes. */
bool mu_draft_may_stay(const mu_draft *draft, uint32_t worker, size_t place);

/* The copies that may stay on a host, but for that on `except`. */
uint32_t mu_draft_on_host(const mu_draft *draft, size_t place, uint32_t host, uint32_t except);

/* Whether `worker` could get a copy, memory apart; in place of that on `except`, if that is one. */
bool mu_draft_admits(const mu_draft *draft, uint32_t worker, size_t place, uint32_t except);
bool mu_draft_has_room(const mu_draft *draft, uint32_t worker, size_t place);

/* Moves copies from those above their quotas to those below. */
MU_MUST_USE mu_status mu_draft_level(mu_draft *draft);

/* The last step. */
MU_MUST_USE mu_status mu_draft_add_extras(mu_draft *draft);

#endif
