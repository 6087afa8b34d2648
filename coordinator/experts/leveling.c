/* The step of a placement that evens out the workers' loads. */
#include <math.h>

#include "coordinator/experts/draft.h"

/* Of a quota. Measured speeds wander, and a move costs a load. */
#define TOLERANCE 0.15

static double excess_of(const mu_berth *berth) {
    return (double)berth->planned - berth->quota;
}

static bool is_overfull(const mu_berth *berth) {
    return berth->planned > berth->candidate.memory;
}

/* Before anything is loaded, a move is free. */
static bool is_worth_leveling(const mu_draft *draft) {
    bool any_held = false;
    for (const mu_berth *berth = draft->berths; berth < draft->berths + draft->count; berth++) {
        double allowed = fmax((double)draft->largest_bytes, TOLERANCE * berth->quota);
        if (berth->candidate.stance == MU_STANCE_OPEN &&
            (fabs(excess_of(berth)) >= allowed || is_overfull(berth)))
            return true;
        for (size_t place = 0; !any_held && place < draft->places; place++)
            any_held = berth->candidate.copies[place] & MU_COPY_HELD;
    }
    return !any_held;
}

/* The open worker with the most excess, times `sign`, of those that are not passed over. */
static uint32_t find_extreme(const mu_draft *draft, double sign, const bool *passed) {
    uint32_t found = MU_NOBODY;
    for (uint32_t worker = 0; worker < draft->count; worker++)
        if (!passed[worker] && draft->berths[worker].candidate.stance == MU_STANCE_OPEN &&
            (found == MU_NOBODY ||
             sign * excess_of(&draft->berths[worker]) > sign * excess_of(&draft->berths[found])))
            found = worker;
    return found;
}

/* Prefers an expert that `to` still holds, and then one that `from` has not loaded yet. Returns how
 * well it suits, or 0 if none can move. */
static int find_in_layer(const mu_draft *draft, uint32_t from, uint32_t to, uint32_t layer,
                         size_t *out) {
    int best = 0;
    for (size_t place = (size_t)layer * draft->demand->experts;
         place < (size_t)(layer + 1) * draft->demand->experts; place++) {
        uint8_t flags = *mu_draft_flags(draft, from, place);
        if (!(flags & MU_COPY_PLANNED))
            continue;
        int merit = *mu_draft_flags(draft, to, place) & MU_COPY_HELD ? 3
                    : flags & MU_COPY_HELD                           ? 1
                                                                     : 2;
        if (merit > best && mu_draft_has_room(draft, to, place) &&
            mu_draft_admits(draft, to, place, from)) {
            best = merit;
            *out = place;
        }
    }
    return best;
}

static bool is_worth_a_move(const mu_draft *draft, uint32_t from, uint32_t to, uint64_t bytes) {
    const mu_berth *giver = &draft->berths[from];
    return is_overfull(giver) ||
           excess_of(giver) - excess_of(&draft->berths[to]) > 1.001 * (double)bytes;
}

/* Moves one expert, from the layer in which the two are furthest apart, if that brings them closer.
 */
static bool move_one(mu_draft *draft, uint32_t from, uint32_t to) {
    const mu_berth *giver = &draft->berths[from];
    const mu_berth *taker = &draft->berths[to];
    double widest = -INFINITY;
    size_t place = 0;
    for (uint32_t layer = 0; layer < draft->demand->layers; layer++) {
        double lead = (giver->counts[layer] - 0.5) / (giver->quota + 1) -
                      (taker->counts[layer] + 0.5) / (taker->quota + 1);
        if (giver->counts[layer] > 0 && lead > widest &&
            is_worth_a_move(draft, from, to, draft->demand->expert_bytes[layer]) &&
            find_in_layer(draft, from, to, layer, &place))
            widest = lead;
    }
    if (widest == -INFINITY)
        return false;
    mu_draft_remove(draft, from, place);
    mu_draft_add(draft, to, place);
    return true;
}

static bool give_to(mu_draft *draft, uint32_t to, bool *passed) {
    for (uint32_t from = 0; from < draft->count; from++)
        passed[from] = from == to || excess_of(&draft->berths[from]) <= 0 ||
                       !is_worth_a_move(draft, from, to, draft->smallest_bytes);
    for (uint32_t from; (from = find_extreme(draft, 1, passed)) != MU_NOBODY; passed[from] = true)
        if (move_one(draft, from, to))
            return true;
    return false;
}

mu_status mu_draft_level(mu_draft *draft) {
    if (!is_worth_leveling(draft))
        return MU_OK;
    MU_SCOPED(mu_free_drop) bool *sated = NULL;
    MU_TRY(MU_NEW_ARRAY(sated, 2 * (size_t)draft->count));
    for (uint32_t to;
         (to = find_extreme(draft, -1, sated)) != MU_NOBODY && excess_of(&draft->berths[to]) < 0;)
        sated[to] = !give_to(draft, to, sated + draft->count);
    return MU_OK;
}
