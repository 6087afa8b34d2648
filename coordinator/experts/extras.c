/* The step of a placement that fills spare memory with copies of the busiest experts.
 *
 * An expert's heat is its traffic over the speed of its holders together, against the mean of that
 * in its layer. So those on a slow worker are hot too. */
#include "coordinator/experts/draft.h"

/* An expert gets another copy from this heat on, and keeps one until it would be below that. */
#define HOT 2.0
#define WARM 1.4

enum {
    LEAST_HITS = 32, /* for each expert of a layer, before its counts are believed */
    MOST_EXTRAS = 3,
};

typedef struct hot_expert {
    size_t place;
    double traffic; /* scaled so that, over `speed`, it is the heat */
    double speed;
} hot_expert;

typedef struct hot_list {
    hot_expert *items;
    size_t count, capacity;
} hot_list;

static void hot_list_clear(hot_list *list) {
    free(list->items);
}

static double speed_of(const mu_draft *draft, size_t place) {
    double speed = 0;
    for (uint32_t i = 0; i < draft->holder_counts[place]; i++)
        speed += draft->berths[mu_draft_holders(draft, place)[i]].candidate.speed;
    return speed;
}

static mu_status list_warm(const mu_draft *draft, uint32_t layer, hot_list *out) {
    const uint32_t experts = draft->demand->experts;
    const size_t first = (size_t)layer * experts;
    const float *traffic = draft->demand->traffic;
    double hits = 0;
    double mean = 0;
    for (size_t place = first; place < first + experts; place++) {
        hits += traffic[place];
        mean += draft->holder_counts[place] ? traffic[place] / speed_of(draft, place) / experts : 0;
    }
    for (size_t place = first; hits >= LEAST_HITS * experts && mean > 0 && place < first + experts;
         place++) {
        hot_expert expert = {place, traffic[place] / mean, speed_of(draft, place)};
        if (expert.speed > 0 && expert.traffic / expert.speed >= WARM) {
            MU_TRY(MU_RESERVE(out->items, out->capacity, out->count + 1));
            out->items[out->count++] = expert;
        }
    }
    return MU_OK;
}

static int compare_heat(const void *first, const void *second) {
    const hot_expert *a = first;
    const hot_expert *b = second;
    double lead = a->traffic / a->speed - b->traffic / b->speed;
    return lead > 0 || (lead == 0 && a->place < b->place) ? -1 : 1;
}

/* While extras are being chosen, this marks those of the last plan, and the flag those of this. */
#define WAS_EXTRA 0x80

/* Where it was, or else on the worker that has the least to do. */
static uint32_t choose_worker(const mu_draft *draft, const hot_expert *expert) {
    uint32_t best = MU_NOBODY;
    double least = 0;
    for (uint32_t worker = 0; worker < draft->count; worker++) {
        const mu_berth *berth = &draft->berths[worker];
        uint8_t flags = berth->candidate.copies[expert->place];
        double load = flags & WAS_EXTRA ? 0 : (double)(berth->used + 1) / berth->candidate.speed;
        bool fits = berth->used + mu_draft_bytes(draft, expert->place) <= berth->candidate.memory;
        bool willing = berth->candidate.stance == MU_STANCE_OPEN ||
                       (berth->candidate.stance == MU_STANCE_KEEPING && flags & WAS_EXTRA);
        if (willing && !(flags & MU_COPY_WANTED) && fits &&
            (flags & WAS_EXTRA || expert->traffic / expert->speed >= HOT) &&
            (best == MU_NOBODY || load < least)) {
            best = worker;
            least = load;
        }
    }
    return best;
}

static void add_copies(mu_draft *draft, hot_expert *expert) {
    for (size_t added = 0; added < MOST_EXTRAS && expert->traffic / expert->speed >= WARM;
         added++) {
        uint32_t worker = choose_worker(draft, expert);
        if (worker == MU_NOBODY)
            return;
        *mu_draft_flags(draft, worker, expert->place) |= MU_COPY_EXTRA;
        draft->berths[worker].used += mu_draft_bytes(draft, expert->place);
        expert->speed += draft->berths[worker].candidate.speed;
    }
}

static void replace_flag(const mu_draft *draft, uint8_t old, uint8_t new) {
    for (const mu_berth *berth = draft->berths; berth < draft->berths + draft->count; berth++)
        for (uint8_t *flags = berth->candidate.copies;
             flags < berth->candidate.copies + draft->places; flags++)
            if (*flags & old)
                *flags = (uint8_t)((*flags & ~old) | new);
}

mu_status mu_draft_add_extras(mu_draft *draft) {
    MU_SCOPED(hot_list_clear) hot_list hot = {0};
    mu_status status = MU_OK;
    for (uint32_t layer = 0;
         draft->demand->traffic && layer < draft->demand->layers && !mu_failed(status); layer++)
        status = list_warm(draft, layer, &hot);
    if (hot.count > 0)
        qsort(hot.items, hot.count, sizeof *hot.items, compare_heat);
    replace_flag(draft, MU_COPY_EXTRA, hot.count > 0 ? WAS_EXTRA : 0);
    for (size_t i = 0; i < hot.count; i++)
        add_copies(draft, &hot.items[i]);
    if (hot.count > 0)
        replace_flag(draft, WAS_EXTRA, 0);
    return status;
}
