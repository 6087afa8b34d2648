#include "coordinator/experts/draft.h"

#include <math.h>

void mu_draft_clear(mu_draft *draft) {
    free(draft->berths);
    free(draft->holders);
    free(draft->holder_counts);
    free(draft->layer_counts);
}

/* One that was extra can be dropped at once. */
static bool lingers(uint8_t flags) {
    return flags & MU_COPY_RETIRED || (flags & MU_COPY_HELD && !(flags & MU_COPY_EXTRA));
}

void mu_draft_add(mu_draft *draft, uint32_t worker, size_t place) {
    mu_berth *berth = &draft->berths[worker];
    uint8_t *flags = mu_draft_flags(draft, worker, place);
    berth->used += lingers(*flags) ? 0 : mu_draft_bytes(draft, place);
    berth->planned += mu_draft_bytes(draft, place);
    berth->counts[place / draft->demand->experts]++;
    *flags |= MU_COPY_PLANNED;
    mu_draft_holders(draft, place)[draft->holder_counts[place]++] = worker;
}

void mu_draft_remove(mu_draft *draft, uint32_t worker, size_t place) {
    mu_berth *berth = &draft->berths[worker];
    uint8_t *flags = mu_draft_flags(draft, worker, place);
    berth->used -= lingers(*flags) ? 0 : mu_draft_bytes(draft, place);
    berth->planned -= mu_draft_bytes(draft, place);
    berth->counts[place / draft->demand->experts]--;
    *flags &= (uint8_t)~MU_COPY_PLANNED;
    uint32_t *holders = mu_draft_holders(draft, place);
    uint32_t *found = holders;
    while (*found != worker)
        found++;
    *found = holders[--draft->holder_counts[place]];
}

/* Room for an expert's present holders, and for a whole new set. */
static size_t find_stride(const mu_draft *draft, const mu_candidate *candidates) {
    size_t most = 0;
    for (uint32_t worker = 0; worker < draft->count; worker++)
        for (size_t place = 0; place < draft->places; place++)
            draft->holder_counts[place] += (candidates[worker].copies[place] & MU_COPY_WANTED) != 0;
    for (size_t place = 0; place < draft->places; place++) {
        most = MU_MAX(most, draft->holder_counts[place]);
        draft->holder_counts[place] = 0;
    }
    return most + draft->demand->replicas;
}

mu_status mu_draft_begin(const mu_demand *demand, const mu_candidate *candidates, uint32_t count,
                         mu_draft *out) {
    *out = (mu_draft){.demand = demand,
                      .places = (size_t)demand->layers * demand->experts,
                      .count = count,
                      .smallest_bytes = UINT64_MAX};
    for (uint32_t layer = 0; layer < demand->layers; layer++) {
        out->model_bytes += demand->expert_bytes[layer] * demand->experts;
        out->largest_bytes = MU_MAX(out->largest_bytes, demand->expert_bytes[layer]);
        if (demand->expert_bytes[layer] > 0)
            out->smallest_bytes = MU_MIN(out->smallest_bytes, demand->expert_bytes[layer]);
    }
    MU_TRY(MU_NEW_ARRAY(out->berths, count));
    MU_TRY(MU_NEW_ARRAY(out->layer_counts, (size_t)count * demand->layers));
    MU_TRY(MU_NEW_ARRAY(out->holder_counts, out->places));
    out->stride = find_stride(out, candidates);
    MU_TRY(MU_NEW_ARRAY(out->holders, out->places * out->stride));
    for (uint32_t worker = 0; worker < count; worker++) {
        mu_berth *berth = &out->berths[worker];
        *berth = (mu_berth){candidates[worker],
                            .counts = out->layer_counts + (size_t)worker * demand->layers};
        for (size_t place = 0; place < out->places; place++) {
            uint8_t flags = berth->candidate.copies[place];
            if (lingers(flags))
                berth->used += mu_draft_bytes(out, place);
            if (flags & MU_COPY_WANTED)
                mu_draft_add(out, worker, place);
        }
    }
    return MU_OK;
}

bool mu_draft_may_stay(const mu_draft *draft, uint32_t worker, size_t place) {
    mu_stance stance = draft->berths[worker].candidate.stance;
    return stance == MU_STANCE_FAILING ? *mu_draft_flags(draft, worker, place) & MU_COPY_HELD
                                       : stance != MU_STANCE_LEAVING;
}

uint32_t mu_draft_on_host(const mu_draft *draft, size_t place, uint32_t host, uint32_t except) {
    const uint32_t *holders = mu_draft_holders(draft, place);
    uint32_t count = 0;
    for (uint32_t i = 0; i < draft->holder_counts[place]; i++)
        count += holders[i] != except && draft->berths[holders[i]].candidate.host == host &&
                 mu_draft_may_stay(draft, holders[i], place);
    return count;
}

bool mu_draft_admits(const mu_draft *draft, uint32_t worker, size_t place, uint32_t except) {
    const mu_candidate *candidate = &draft->berths[worker].candidate;
    uint8_t flags = candidate->copies[place];
    bool willing = candidate->stance == MU_STANCE_OPEN ||
                   (candidate->stance != MU_STANCE_LEAVING && flags & MU_COPY_HELD);
    return willing && !(flags & MU_COPY_PLANNED) &&
           mu_draft_on_host(draft, place, candidate->host, except) < draft->per_host;
}

bool mu_draft_has_room(const mu_draft *draft, uint32_t worker, size_t place) {
    const mu_berth *berth = &draft->berths[worker];
    uint64_t more = lingers(berth->candidate.copies[place]) ? 0 : mu_draft_bytes(draft, place);
    return berth->used + more <= berth->candidate.memory;
}

/* What a worker would have if each open one had `level` bytes for each unit of its speed. */
static double share_at(const mu_draft *draft, const mu_berth *berth, double level) {
    const mu_candidate *candidate = &berth->candidate;
    if (candidate->stance == MU_STANCE_OPEN)
        return fmin(level * candidate->speed,
                    (double)MU_MIN(candidate->memory, draft->model_bytes));
    if (candidate->stance == MU_STANCE_FAILING)
        return (double)MU_MIN(berth->planned, berth->used);
    return candidate->stance == MU_STANCE_KEEPING ? (double)berth->planned : 0;
}

/* Leaves each host's sum in `hosts`, before that is capped. */
static double total_at(const mu_draft *draft, double level, double *hosts) {
    double total = 0;
    for (uint32_t host = 0; host < draft->count; host++)
        hosts[host] = 0;
    for (const mu_berth *berth = draft->berths; berth < draft->berths + draft->count; berth++)
        hosts[berth->candidate.host] += share_at(draft, berth, level);
    for (uint32_t host = 0; host < draft->count; host++)
        total += fmin(hosts[host], (double)(draft->per_host * draft->model_bytes));
    return total;
}

mu_status mu_draft_apportion(mu_draft *draft) {
    MU_SCOPED(mu_free_drop) double *hosts = NULL;
    MU_TRY(MU_NEW_ARRAY(hosts, draft->count));
    double needed = (double)(draft->demand->replicas * draft->model_bytes);
    double low = 0;
    double high = 0;
    for (uint32_t worker = 0; worker < draft->count; worker++)
        high = fmax(high, 2 * (double)draft->model_bytes / draft->berths[worker].candidate.speed);
    draft->per_host = 1;
    while (draft->per_host < draft->demand->replicas && total_at(draft, high, hosts) < needed)
        draft->per_host++;
    for (int halvings = 0; halvings < 64; halvings++)
        *(total_at(draft, (low + high) / 2, hosts) < needed ? &low : &high) = (low + high) / 2;
    total_at(draft, high, hosts);
    for (mu_berth *berth = draft->berths; berth < draft->berths + draft->count; berth++) {
        double crowding =
            hosts[berth->candidate.host] / (double)(draft->per_host * draft->model_bytes);
        berth->quota = share_at(draft, berth, high) / fmax(crowding, 1);
    }
    return MU_OK;
}
