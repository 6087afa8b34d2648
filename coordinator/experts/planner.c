#include "coordinator/experts/planner.h"

#include <inttypes.h>
#include <string.h>

#include "base/stats.h"
#include "base/text.h"
#include "tensor/checksum.h"

/* Speeds this close to the median count as equal, since they are measured no better. */
#define SAME_SPEED 1.25

/* The least, against the median: a worker with no experts could never show that it has recovered.
 */
#define LEAST_SPEED 0.02

/* The candidates are the ledger's stakes, in order. */
typedef struct cast {
    mu_candidate *candidates;
    size_t count;
    size_t open;   /* of them */
    uint64_t room; /* in those */
} cast;

static void cast_clear(cast *self) {
    free(self->candidates);
}

static bool computes(const mu_roster_entry *worker, const mu_ledger *ledger) {
    return mu_strings_contain(worker->hello->model_types, worker->hello->n_model_types,
                              ledger->manifest.model_type);
}

static mu_status enlist(mu_ledger *ledger, const mu_roster *roster) {
    MU_LIST_EACH (at, &roster->entries) {
        const mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        mu_stake *stake = NULL;
        if (!worker->presence.serving || !computes(worker, ledger))
            continue;
        MU_TRY(mu_ledger_provide(ledger, worker->id, &stake));
        MU_SET_TEXT(stake->address.text, worker->hello->address);
        stake->attendance = MU_SERVING;
        stake->speed = worker->speed;
    }
    return MU_OK;
}

static mu_stance stance_of(const mu_stake *stake, const mu_roster_entry *worker, mu_time now) {
    if (!worker || worker->presence.draining || worker->presence.handing_over)
        return MU_STANCE_LEAVING;
    if (stake->attendance != MU_SERVING)
        return now < stake->excused_until ? MU_STANCE_KEEPING : MU_STANCE_LEAVING;
    if (now < stake->shunned_until)
        return MU_STANCE_FAILING;
    return worker->presence.paused || worker->presence.stopping ? MU_STANCE_KEEPING
                                                                : MU_STANCE_OPEN;
}

/* Other models' extra copies make way for one that is new or short of room, and for an earlier one.
 */
static uint64_t memory_for(const mu_placed *placed, const mu_roster_entry *worker) {
    uint64_t taken = 0;
    bool earlier = mu_list_is_linked(&placed->link) && !mu_failed(placed->problem);
    MU_LIST_EACH (at, &placed->registry->models) {
        const mu_placed *other = MU_OWNER(at, mu_placed, link);
        const mu_stake *stake = mu_ledger_find(&other->ledger, worker->id);
        earlier &= other != placed;
        if (stake && other != placed)
            taken += stake->sums.wanted_bytes + stake->sums.unwanted_bytes -
                     (earlier ? 0 : stake->sums.extra_bytes);
    }
    return worker->hello->hardware->memory_bytes -
           MU_MIN(taken, worker->hello->hardware->memory_bytes);
}

static mu_status even_out_speeds(const cast *self) {
    MU_SCOPED(mu_free_drop) double *speeds = NULL;
    MU_TRY(MU_NEW_ARRAY(speeds, self->count));
    for (size_t i = 0; i < self->count; i++)
        speeds[i] = self->candidates[i].speed;
    double median = self->count ? mu_quantile(speeds, self->count, 0.5) : 0;
    for (mu_candidate *each = self->candidates; each < self->candidates + self->count; each++) {
        bool same = each->speed < median * SAME_SPEED && each->speed > median / SAME_SPEED;
        each->speed = same ? median : MU_MAX(each->speed, median * LEAST_SPEED);
    }
    return MU_OK;
}

static mu_status make_cast(const mu_placed *placed, const mu_roster *roster, mu_time now,
                           cast *out) {
    const mu_ledger *ledger = &placed->ledger;
    MU_SCOPED(mu_free_drop) const char **hosts = NULL;
    MU_TRY(MU_NEW_ARRAY(hosts, ledger->stake_count));
    MU_TRY(MU_NEW_ARRAY(out->candidates, ledger->stake_count));
    for (; out->count < ledger->stake_count; out->count++) {
        mu_stake *stake = ledger->stakes[out->count];
        const mu_roster_entry *worker = mu_roster_find(roster, stake->worker_id);
        mu_candidate *added = &out->candidates[out->count];
        *added = (mu_candidate){.stance = stance_of(stake, worker, now),
                                .speed = (double)MU_MAX(stake->speed, 1),
                                .memory = worker ? memory_for(placed, worker) : 0,
                                .copies = stake->copies};
        hosts[out->count] = worker ? worker->hello->host_name : "";
        while (!mu_text_equal(hosts[added->host], hosts[out->count]))
            added->host++;
        out->open += added->stance == MU_STANCE_OPEN;
        out->room += added->stance == MU_STANCE_OPEN ? added->memory : 0;
    }
    return even_out_speeds(out);
}

static mu_status explain(const mu_ledger *ledger, const cast *workers, mu_shortfall lack) {
    if (lack.copies == 0)
        return MU_OK;
    if (workers->open == 0)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "no active worker computes %s models; see 'muster status'",
                        ledger->manifest.model_type);
    if (workers->open < ledger->replicas)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "%u replicas need as many active workers, and there are %zu",
                        ledger->replicas, workers->open);
    uint64_t copies = 0;
    uint64_t bytes = 0;
    for (uint32_t layer = 0; layer < ledger->manifest.layers; layer++) {
        copies += ledger->manifest.sparse[layer]
                      ? (uint64_t)ledger->manifest.experts * ledger->replicas
                      : 0;
        bytes += ledger->expert_bytes[layer] * ledger->manifest.experts * ledger->replicas;
    }
    return MU_ERROR(
        MU_RESOURCE_EXHAUSTED,
        "the model does not fit: %" PRIu64
        " experts of %s need %s, and the %zu active workers have %s, "
        "which leaves no room for %zu (%s); add workers, raise their --memory, or unload a model",
        copies, mu_format_bytes(bytes / MU_MAX(copies, 1)).text, mu_format_bytes(bytes).text,
        workers->open, mu_format_bytes(workers->room).text, lack.copies,
        mu_format_bytes(lack.bytes).text);
}

/* Of the replicas' places. */
static mu_status digest_plan(const mu_ledger *ledger, mu_checksum *out) {
    MU_SCOPED(mu_hasher_drop) mu_hasher *hasher = NULL;
    MU_TRY(mu_hasher_create(&hasher));
    for (size_t i = 0; i < ledger->stake_count; i++)
        for (size_t place = 0; place < ledger->places; place++)
            if (ledger->stakes[i]->copies[place] & MU_COPY_PLANNED)
                mu_hasher_add(hasher, (size_t[]){i, place}, 2 * sizeof place);
    *out = mu_hasher_checksum(hasher);
    return MU_OK;
}

mu_status mu_plan_model(mu_placed *placed, const mu_roster *roster, mu_time now, bool *changed) {
    mu_ledger *ledger = &placed->ledger;
    MU_SCOPED(cast_clear) cast workers = {0};
    MU_TRY(enlist(ledger, roster));
    MU_TRY(make_cast(placed, roster, now, &workers));
    const mu_demand demand = {ledger->manifest.layers, ledger->manifest.experts,
                              ledger->expert_bytes, ledger->replicas, ledger->traffic};
    mu_shortfall lack;
    mu_checksum before;
    mu_checksum after;
    MU_TRY(digest_plan(ledger, &before));
    MU_TRY(mu_place(&demand, workers.candidates, workers.count, &lack));
    MU_TRY(digest_plan(ledger, &after));
    *changed = !mu_text_equal(before.text, after.text);
    placed->unsaved |= *changed;
    placed->problem = explain(ledger, &workers, lack);
    return mu_ledger_review(ledger);
}

mu_status mu_plan_new_model(mu_placed *placed, const mu_roster *roster, mu_time now) {
    MU_TRY(mu_plan_model(placed, roster, now, &(bool){false}));
    return placed->problem;
}
