#include "client/choice.h"

#include "base/text.h"
#include "client/exec_rules.h"

typedef struct demand {
    uint32_t expert;
    size_t pairs;
    size_t options; /* holders that are not barred */
} demand;

typedef struct chooser {
    const mu_routes *routes;
    uint32_t layer;
    demand *demands;
    size_t demand_count;
    uint32_t *lot_of; /* by share: its lot's index plus one */
    mu_choice *out;
} chooser;

static void chooser_clear(chooser *self) {
    free(self->demands);
    free(self->lot_of);
}

void mu_choice_clear(mu_choice *choice) {
    free(choice->lots);
    free(choice->expert_shares);
    *choice = (mu_choice){0};
}

/* Until the choice is made, `expert_shares` has each demand's index plus one. */
static void count_demands(chooser *self, const uint32_t *experts, const uint32_t *pairs,
                          size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t *known = &self->out->expert_shares[experts[pairs[i]]];
        if (!*known) {
            self->demands[self->demand_count].expert = experts[pairs[i]];
            *known = (uint32_t)++self->demand_count;
        }
        self->demands[*known - 1].pairs++;
    }
}

static mu_status open_lots(chooser *self, mu_foresee foresee, void *context) {
    size_t capacity = 0;
    for (demand *each = self->demands; each < self->demands + self->demand_count; each++) {
        mu_holders holders = mu_routes_holders(self->routes, self->layer, each->expert);
        for (const uint32_t *share = holders.shares; share < holders.shares + holders.count;
             share++) {
            if (!self->lot_of[*share]) {
                MU_TRY(MU_RESERVE(self->out->lots, capacity, self->out->lot_count + 1));
                self->out->lots[self->out->lot_count] = (mu_lot){
                    *share, .outlook = foresee(context, self->routes->model->shares[*share])};
                self->lot_of[*share] = (uint32_t)++self->out->lot_count;
            }
            each->options +=
                self->out->lots[self->lot_of[*share] - 1].outlook.standing != MU_STANDING_BARRED;
        }
    }
    return MU_OK;
}

/* Those with the least choice go first, and then the heaviest. */
static int compare_demands(const void *first, const void *second) {
    const demand *a = first;
    const demand *b = second;
    if (MU_MIN(a->options, 2) != MU_MIN(b->options, 2))
        return a->options < b->options ? -1 : 1;
    if (a->options > 1 && a->pairs != b->pairs)
        return a->pairs > b->pairs ? -1 : 1;
    return a->expert < b->expert ? -1 : 1;
}

static int compare_lots(const void *a, const void *b) {
    return ((const mu_lot *)a)->share < ((const mu_lot *)b)->share ? -1 : 1;
}

/* Lists the workers that should hold any of the first `count` experts. */
static void name_awaited(const chooser *self, size_t count, char *out, size_t size) {
    const mu_pb_model *model = self->routes->model;
    for (size_t i = 0; i < model->n_shares; i++) {
        bool awaited = false;
        for (size_t j = 0; j < count && !awaited; j++)
            awaited = mu_share_awaits(model->shares[i], self->layer, self->demands[j].expert);
        if (awaited)
            mu_text_append(out, size, "%s%s", *out ? ", " : "", model->shares[i]->worker_id);
    }
}

static mu_status report_missing(const chooser *self) {
    enum {
        MOST_NAMED = 16
    };
    char experts[160] = "";
    char workers[120] = "";
    size_t count = 0;
    for (; count < self->demand_count && self->demands[count].options == 0; count++)
        if (count < MOST_NAMED)
            mu_text_append(experts, sizeof experts, "%s%u", count ? ", " : "",
                           self->demands[count].expert);
    name_awaited(self, MU_MIN(count, MOST_NAMED), workers, sizeof workers);
    if (count > MOST_NAMED)
        mu_text_append(experts, sizeof experts, " and %zu more", count - MOST_NAMED);
    return MU_ERROR(MU_UNAVAILABLE, "layer %u expert%s %s: no live worker holds %s%s%s%s",
                    self->layer, count > 1 ? "s" : "", experts, count > 1 ? "them" : "it",
                    *workers ? " (waiting for " : "", workers, *workers ? ")" : "");
}

static bool is_better(const mu_lot *lot, const mu_lot *best, uint64_t work) {
    if (lot->outlook.standing != best->outlook.standing)
        return lot->outlook.standing < best->outlook.standing;
    return mu_lot_seconds(lot) + lot->outlook.pace * (double)work <
           mu_lot_seconds(best) + best->outlook.pace * (double)work;
}

static void assign(const chooser *self, const demand *wanted) {
    mu_holders holders = mu_routes_holders(self->routes, self->layer, wanted->expert);
    uint64_t work = mu_exec_work(self->routes->expert_bytes[self->layer], 1, wanted->pairs);
    mu_lot *best = &self->out->lots[self->lot_of[holders.shares[0]] - 1];
    for (size_t i = 1; i < holders.count; i++) {
        mu_lot *lot = &self->out->lots[self->lot_of[holders.shares[i]] - 1];
        best = is_better(lot, best, work) ? lot : best;
    }
    best->work += work;
    best->pair_count += wanted->pairs;
    self->out->expert_shares[wanted->expert] = best->share;
}

mu_status mu_choose(const mu_routes *routes, uint32_t layer, const uint32_t *experts,
                    const uint32_t *pairs, size_t pair_count, mu_foresee foresee, void *context,
                    mu_choice *out) {
    MU_SCOPED(chooser_clear) chooser self = {.routes = routes, .layer = layer, .out = out};
    if (pair_count == 0)
        return MU_OK;
    MU_TRY(MU_NEW_ARRAY(out->expert_shares, routes->manifest.experts));
    MU_TRY(MU_NEW_ARRAY(self.demands, MU_MIN(pair_count, routes->manifest.experts)));
    MU_TRY(MU_NEW_ARRAY(self.lot_of, routes->model->n_shares));
    count_demands(&self, experts, pairs, pair_count);
    MU_TRY(open_lots(&self, foresee, context));
    qsort(self.demands, self.demand_count, sizeof *self.demands, compare_demands);
    if (self.demands[0].options == 0)
        return report_missing(&self);
    for (size_t i = 0; i < self.demand_count; i++)
        assign(&self, &self.demands[i]);
    qsort(out->lots, out->lot_count, sizeof *out->lots, compare_lots);
    return MU_OK;
}
