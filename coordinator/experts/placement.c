/* Gives each expert its replicas. leveling.c and extras.c have the later steps. */
#include "coordinator/experts/placement.h"

#include <math.h>

#include "coordinator/experts/draft.h"

/* The copies that need not move. */
static uint32_t count_sound(const mu_draft *draft, size_t place) {
    const uint32_t *holders = mu_draft_holders(draft, place);
    uint32_t sound = 0;
    for (uint32_t i = 0; i < draft->holder_counts[place]; i++) {
        uint32_t earlier = 0;
        for (uint32_t j = 0; j < i; j++)
            earlier += mu_draft_may_stay(draft, holders[j], place) &&
                       draft->berths[holders[j]].candidate.host ==
                           draft->berths[holders[i]].candidate.host;
        sound += mu_draft_may_stay(draft, holders[i], place) && earlier < draft->per_host;
    }
    return sound;
}

/* Which of too many copies goes first: one that should move, one on a crowded host, one that is
 * extra, one that is not loaded yet, and then that of the fullest worker. */
static double dispensability(const mu_draft *draft, uint32_t worker, size_t place) {
    const mu_berth *berth = &draft->berths[worker];
    uint8_t flags = berth->candidate.copies[place];
    bool crowded = mu_draft_on_host(draft, place, berth->candidate.host, worker) >= draft->per_host;
    double fullness = (double)berth->planned / ((double)berth->planned + berth->quota);
    return 16 * !mu_draft_may_stay(draft, worker, place) + 8 * crowded +
           4 * ((flags & MU_COPY_EXTRA) != 0) + 2 * !(flags & MU_COPY_HELD) + fullness;
}

static void trim(mu_draft *draft) {
    for (size_t place = 0; place < draft->places; place++) {
        const uint32_t *holders = mu_draft_holders(draft, place);
        while (draft->holder_counts[place] > draft->demand->replicas) {
            uint32_t worst = holders[0];
            for (uint32_t i = 1; i < draft->holder_counts[place]; i++)
                if (dispensability(draft, holders[i], place) > dispensability(draft, worst, place))
                    worst = holders[i];
            mu_draft_remove(draft, worst, place);
        }
    }
}

/* Workers fill up side by side, each at the pace of what it lacked at the start. As the experts
 * come layer by layer, each then gets its part of every layer. */
typedef struct filling {
    mu_draft *draft;
    struct pace {
        uint64_t start;
        double step; /* the reciprocal of what it lacked */
    } * paces;
} filling;

/* From 0 to 1. It breaks ties, so that no two workers back each other up for everything. */
static double jitter(size_t place, uint32_t worker) {
    uint64_t mixed =
        (place * UINT64_C(0x9E3779B97F4A7C15) >> 32 ^ worker) * UINT64_C(0xD6E8FEB86659FD93);
    return (double)(int64_t)(mixed >> 40) * 0x1p-24;
}

static uint32_t choose_worker(const filling *self, size_t place) {
    const mu_draft *draft = self->draft;
    const double bytes = (double)mu_draft_bytes(draft, place);
    uint32_t best = MU_NOBODY;
    double least = INFINITY;
    for (uint32_t worker = 0; worker < draft->count; worker++) {
        const mu_berth *berth = &draft->berths[worker];
        double given = (double)(int64_t)(berth->planned - self->paces[worker].start);
        double progress =
            (given + bytes * (0.4 + 0.2 * jitter(place, worker))) * self->paces[worker].step;
        if (berth->used > berth->planned && berth->candidate.copies[place] & MU_COPY_HELD)
            progress = -1; /* it costs no move */
        if (progress < least && mu_draft_has_room(draft, worker, place) &&
            mu_draft_admits(draft, worker, place, MU_NOBODY)) {
            least = progress;
            best = worker;
        }
    }
    return best;
}

/* Whether `worker` could take `place` if it passed `other` to `roomy`. */
static bool can_swap(const mu_draft *draft, uint32_t worker, size_t place, size_t other,
                     uint32_t roomy) {
    const mu_berth *berth = &draft->berths[worker];
    return berth->candidate.copies[other] & MU_COPY_PLANNED &&
           berth->used - mu_draft_bytes(draft, other) + mu_draft_bytes(draft, place) <=
               berth->candidate.memory &&
           mu_draft_has_room(draft, roomy, other) && mu_draft_admits(draft, roomy, other, worker);
}

/* The only room may be on a worker that has this expert. Then another, that has not, makes way. */
static bool make_way(mu_draft *draft, size_t place) {
    for (uint32_t roomy = 0; roomy < draft->count; roomy++) {
        const mu_berth *berth = &draft->berths[roomy];
        if (!mu_draft_has_room(draft, roomy, place) || berth->planned == draft->model_bytes ||
            berth->candidate.stance != MU_STANCE_OPEN)
            continue;
        for (uint32_t worker = 0; worker < draft->count; worker++) {
            if (!mu_draft_admits(draft, worker, place, MU_NOBODY))
                continue;
            for (size_t other = 0; other < draft->places; other++) {
                if (can_swap(draft, worker, place, other, roomy)) {
                    mu_draft_remove(draft, worker, other);
                    mu_draft_add(draft, roomy, other);
                    mu_draft_add(draft, worker, place);
                    return true;
                }
            }
        }
    }
    return false;
}

static void fill_layer(const filling *self, uint32_t layer, uint32_t replicas) {
    mu_draft *draft = self->draft;
    bool hopeless = false; /* a search for a way has failed, and is slow */
    for (size_t place = (size_t)layer * draft->demand->experts;
         place < (size_t)(layer + 1) * draft->demand->experts; place++) {
        for (uint32_t sound = count_sound(draft, place); sound < replicas; sound++) {
            uint32_t worker = choose_worker(self, place);
            if (worker != MU_NOBODY)
                mu_draft_add(draft, worker, place);
            else if (hopeless || (hopeless = !make_way(draft, place)))
                break;
        }
    }
}

/* The largest experts go first, and leave the least waste. */
static void fill(const filling *self, uint32_t replicas) {
    const mu_demand *demand = self->draft->demand;
    for (uint64_t size = self->draft->largest_bytes, next; size > 0; size = next) {
        next = 0;
        for (uint32_t layer = 0; layer < demand->layers; layer++) {
            if (demand->expert_bytes[layer] == size)
                fill_layer(self, layer, replicas);
            else if (demand->expert_bytes[layer] < size)
                next = MU_MAX(next, demand->expert_bytes[layer]);
        }
    }
}

static mu_shortfall find_shortfall(const mu_draft *draft) {
    mu_shortfall lack = {0};
    for (size_t place = 0; place < draft->places; place++) {
        uint32_t sound = count_sound(draft, place);
        if (mu_draft_bytes(draft, place) > 0 && sound < draft->demand->replicas) {
            lack.copies += draft->demand->replicas - sound;
            lack.bytes += (draft->demand->replicas - sound) * mu_draft_bytes(draft, place);
        }
    }
    return lack;
}

static mu_status give_replicas(mu_draft *draft, mu_shortfall *out) {
    const uint32_t replicas = draft->demand->replicas;
    MU_SCOPED(mu_free_drop) struct pace *paces = NULL;
    MU_TRY(MU_NEW_ARRAY(paces, draft->count));
    bool healing = false;
    for (uint32_t worker = 0; worker < draft->count; worker++) {
        const mu_berth *berth = &draft->berths[worker];
        /* One that lacks nothing is the last resort, and the sooner the faster it is. */
        double lack = fmax(berth->quota - (double)berth->planned, (berth->quota + 1) * 1e-6);
        paces[worker] = (struct pace){berth->planned, 1 / lack};
        healing |= berth->planned > 0;
    }
    const filling self = {draft, paces};
    /* If room is short, it should go to experts that have no copy at all. */
    if (healing)
        fill(&self, 1);
    fill(&self, replicas);
    trim(draft);
    if (draft->per_host < replicas && find_shortfall(draft).copies > 0) {
        draft->per_host = replicas;
        fill(&self, replicas);
        trim(draft);
    }
    *out = find_shortfall(draft);
    return MU_OK;
}

mu_status mu_place(const mu_demand *demand, mu_candidate *candidates, size_t count,
                   mu_shortfall *out) {
    MU_SCOPED(mu_draft_clear) mu_draft draft = {0};
    MU_TRY(mu_draft_begin(demand, candidates, (uint32_t)count, &draft));
    MU_TRY(mu_draft_apportion(&draft));
    trim(&draft);
    MU_TRY(give_replicas(&draft, out));
    MU_TRY(mu_draft_level(&draft));
    return mu_draft_add_extras(&draft);
}
