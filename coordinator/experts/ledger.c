#include "coordinator/experts/ledger.h"

#include <string.h>

#include "base/text.h"
#include "client/exec_rules.h"
#include "client/manifest_message.h"
#include "client/routes.h"
#include "kernels/compute.h"

/* A layer's traffic is halved when its experts have had so many pairs each, so that it follows the
 * workload. */
#define TRAFFIC_MEMORY 1024.0F

void mu_ledger_clear(mu_ledger *ledger) {
    for (size_t i = 0; i < ledger->stake_count; i++)
        free(ledger->stakes[i]);
    free(ledger->stakes);
    mu_index_clear(&ledger->by_worker);
    free(ledger->traffic);
    free(ledger->reported);
}

mu_stake *mu_ledger_find(const mu_ledger *ledger, const char *worker_id) {
    mu_index_entry *found = mu_index_find(&ledger->by_worker, mu_index_key_of(worker_id));
    return found ? MU_OWNER(found, mu_stake, entry) : NULL;
}

bool mu_ledger_is_recovering(const mu_ledger *ledger) {
    for (size_t i = 0; i < ledger->stake_count; i++)
        if (ledger->stakes[i]->attendance == MU_PRESUMED)
            return true;
    return false;
}

mu_status mu_ledger_provide(mu_ledger *ledger, const char *worker_id, mu_stake **out) {
    if ((*out = mu_ledger_find(ledger, worker_id)))
        return MU_OK;
    MU_TRY(MU_RESERVE(ledger->stakes, ledger->stake_capacity, ledger->stake_count + 1));
    MU_TRY(mu_allocated(*out = mu_allocate(1, sizeof **out + ledger->places)));
    MU_SET_TEXT((*out)->worker_id, worker_id);
    ledger->stakes[ledger->stake_count++] = *out;
    mu_index_add(&ledger->by_worker, &(*out)->entry, mu_index_key_of((*out)->worker_id));
    return MU_OK;
}

void mu_ledger_remove(mu_ledger *ledger, mu_stake *stake) {
    mu_stake **at = ledger->stakes;
    while (*at != stake)
        at++;
    memmove(at, at + 1, (size_t)(ledger->stakes + --ledger->stake_count - at) * sizeof *at);
    mu_index_remove(&ledger->by_worker, &stake->entry);
    free(stake);
}

/* Passes over experts that the model does not have. */
static void mark(mu_ledger *ledger, mu_stake *stake, mu_pb_layer_experts *const *layers,
                 size_t count, uint8_t flags) {
    for (const mu_pb_layer_experts *held; count-- > 0 && (held = *layers++);) {
        for (size_t i = 0; i < held->n_experts; i++) {
            if (mu_failed(mu_expert_check(&ledger->manifest, held->layer, held->experts[i])))
                continue;
            size_t place = (size_t)held->layer * ledger->manifest.experts + held->experts[i];
            stake->copies[place] |= flags;
            ledger->reported[place] += i < held->n_hits ? (float)held->hits[i] : 0;
        }
    }
}

mu_status mu_ledger_open(const mu_pb_model *model, mu_ledger *out) {
    const mu_manifest *manifest = &out->manifest;
    if (model->replicas < 1 || model->replicas > MU_MAX_REPLICAS)
        return MU_ERROR(MU_DATA_LOSS, "a model cannot have %u replicas", model->replicas);
    MU_TRY(mu_manifest_from_message(model->manifest, &out->manifest));
    out->replicas = model->replicas;
    out->places = (size_t)manifest->layers * manifest->experts;
    mu_list_expert_bytes(manifest, out->expert_bytes);
    MU_TRY(MU_NEW_ARRAY(out->traffic, out->places));
    MU_TRY(MU_NEW_ARRAY(out->reported, out->places));
    for (size_t i = 0; i < model->n_shares; i++) {
        const mu_pb_share *share = model->shares[i];
        mu_stake *stake = NULL;
        MU_TRY(mu_ledger_provide(out, share->worker_id, &stake));
        MU_SET_TEXT(stake->address.text, share->address);
        stake->attendance = MU_PRESUMED;
        stake->speed = share->speed;
        mark(out, stake, share->assignments, share->n_assignments, MU_COPY_PLANNED | MU_COPY_HELD);
    }
    return MU_OK;
}

static void fade_traffic(const mu_ledger *ledger) {
    const uint32_t experts = ledger->manifest.experts;
    for (float *layer = ledger->traffic; layer < ledger->traffic + ledger->places;
         layer += experts) {
        float sum = 0;
        for (uint32_t i = 0; i < experts; i++)
            sum += layer[i];
        for (uint32_t i = 0; sum > TRAFFIC_MEMORY * (float)experts && i < experts; i++)
            layer[i] /= 2;
    }
}

bool mu_ledger_sum_traffic(mu_ledger *ledger) {
    if (mu_ledger_is_recovering(ledger))
        return false;
    bool any = false;
    for (size_t place = 0; place < ledger->places; place++) {
        any |= ledger->reported[place] > 0;
        ledger->traffic[place] += ledger->reported[place];
        ledger->reported[place] = 0;
    }
    fade_traffic(ledger);
    return any;
}

void mu_ledger_take_stock(mu_ledger *ledger, mu_stake *stake, const mu_pb_held_model *held) {
    for (size_t place = 0; place < ledger->places; place++)
        stake->copies[place] &= (uint8_t)~MU_COPY_HELD;
    if (held && held->managed && held->manifest &&
        mu_text_equal(held->manifest->fingerprint, ledger->manifest.fingerprint)) {
        mark(ledger, stake, held->assignments, held->n_assignments, MU_COPY_HELD);
        stake->has_checkpoint = held->local;
    }
    /* A retired copy that is still there stays retired, and one that has gone is forgotten. */
    for (uint8_t *flags = stake->copies; flags < stake->copies + ledger->places; flags++)
        if (*flags & MU_COPY_RETIRED)
            *flags &= (uint8_t) ~(*flags & MU_COPY_HELD ? MU_COPY_HELD : MU_COPY_RETIRED);
}

void mu_ledger_lose(const mu_ledger *ledger, mu_stake *stake) {
    stake->attendance = MU_ABSENT;
    for (size_t place = 0; place < ledger->places; place++)
        stake->copies[place] &= MU_COPY_WANTED;
}

void mu_ledger_welcome(mu_ledger *ledger, mu_stake *stake, const mu_pb_held_model *held) {
    mu_ledger_lose(ledger, stake);
    mu_ledger_take_stock(ledger, stake, held);
    stake->attendance = MU_SERVING;
    stake->problem = MU_OK;
    stake->shunned_until = 0;
    for (size_t place = 0; place < ledger->places; place++)
        if (stake->copies[place] == MU_COPY_HELD)
            stake->copies[place] |= MU_COPY_PLANNED;
}

/* Of one expert's copies. */
typedef struct census {
    uint32_t serving, confirmed;
    uint32_t planned, pending;
} census;

static void count_stake(const mu_ledger *ledger, const mu_stake *stake, census *counts) {
    for (size_t place = 0; place < ledger->places; place++) {
        uint8_t flags = stake->copies[place];
        if (!flags)
            continue;
        bool confirmed = flags & MU_COPY_HELD && stake->attendance == MU_SERVING;
        counts[place].serving += (flags & MU_COPY_HELD) != 0;
        counts[place].confirmed += confirmed;
        counts[place].planned += flags & MU_COPY_PLANNED;
        counts[place].pending += flags & MU_COPY_PLANNED && !confirmed;
    }
}

static void review_stake(const mu_ledger *ledger, mu_stake *stake, const census *counts) {
    mu_stake_sums *sums = &stake->sums;
    *sums = (mu_stake_sums){0};
    for (size_t place = 0; place < ledger->places; place++) {
        uint8_t *flags = &stake->copies[place];
        if (!*flags)
            continue;
        if (*flags == MU_COPY_HELD && counts[place].planned >= ledger->replicas &&
            !counts[place].pending)
            *flags = MU_COPY_RETIRED;
        uint64_t bytes = ledger->expert_bytes[place / ledger->manifest.experts];
        bool wanted = *flags & MU_COPY_WANTED;
        bool extra = *flags & MU_COPY_EXTRA;
        bool awaited = wanted && !(*flags & MU_COPY_HELD);
        sums->wanted += wanted;
        sums->extra += extra;
        sums->awaited += awaited;
        sums->unwanted += !wanted;
        sums->wanted_bytes += wanted ? bytes : 0;
        sums->extra_bytes += extra ? bytes : 0;
        sums->awaited_bytes += awaited ? bytes : 0;
        sums->unwanted_bytes += wanted ? 0 : bytes;
    }
}

mu_status mu_ledger_review(mu_ledger *ledger) {
    MU_SCOPED(mu_free_drop) census *counts = NULL;
    MU_TRY(MU_NEW_ARRAY(counts, ledger->places));
    for (size_t i = 0; i < ledger->stake_count; i++)
        count_stake(ledger, ledger->stakes[i], counts);
    for (size_t i = 0; i < ledger->stake_count; i++)
        review_stake(ledger, ledger->stakes[i], counts);
    ledger->missing = ledger->degraded = 0;
    for (size_t place = 0; place < ledger->places; place++) {
        bool sparse = ledger->manifest.sparse[place / ledger->manifest.experts];
        ledger->missing += sparse && counts[place].serving == 0;
        ledger->degraded += sparse && counts[place].confirmed < ledger->replicas;
    }
    return MU_OK;
}

mu_status mu_ledger_list(const mu_ledger *ledger, const mu_stake *stake, mu_copy_filter filter,
                         size_t most, mu_messages *out) {
    const uint8_t *flags = stake->copies;
    for (uint32_t layer = 0; layer < ledger->manifest.layers && out->count < most; layer++) {
        uint32_t experts[MU_MAX_EXPERTS];
        mu_pb_layer_experts found = MU_PB(layer_experts, .layer = layer, .experts = experts);
        for (uint32_t expert = 0; expert < ledger->manifest.experts; expert++, flags++)
            if (*flags & filter.any && !(*flags & filter.none))
                experts[found.n_experts++] = expert;
        if (found.n_experts > 0)
            MU_TRY(mu_messages_add(out, &found.base));
    }
    return MU_OK;
}
