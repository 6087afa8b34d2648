#include "coordinator/experts/placement.h"

#include <inttypes.h>

#include "base/text.h"

/* The experts stand in a ring: expert 0 of every layer, then expert 1 of every layer, and so on.
 * Workers take consecutive stretches of it, going round once for each replica. A stretch therefore
 * has an even part of every layer, and one no longer than the ring has no expert twice. */
typedef struct ring {
    uint32_t layers[MU_MAX_LAYERS]; /* the sparse ones */
    uint32_t layer_count;
    uint32_t experts; /* in a layer */
    uint64_t size;
    const uint64_t *expert_bytes; /* by layer */
    uint64_t turn_bytes;          /* of one expert from every layer */
    uint64_t largest_bytes;
} ring;

/* The longest stretch that fits, wherever it starts. */
static uint64_t capacity_of(const ring *all, const mu_candidate *candidate) {
    uint64_t turns = MU_MIN(candidate->free_bytes / all->turn_bytes, all->experts);
    uint64_t rest = candidate->free_bytes % all->turn_bytes / all->largest_bytes;
    return MU_MIN(turns * all->layer_count + rest, all->size);
}

static mu_status check_fit(const ring *all, uint32_t replicas, const mu_candidate *candidates,
                           size_t count) {
    if (count < replicas)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "%u replicas need as many active workers, and there are %zu", replicas,
                        count);
    uint64_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += capacity_of(all, &candidates[i]);
    uint64_t needed = all->size * replicas;
    uint64_t mean_bytes = all->turn_bytes / all->layer_count;
    if (room < needed)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the model does not fit: %" PRIu64 " experts of %s need %s, and the %zu "
                        "active workers have room for %" PRIu64 " (%s); add workers, raise their "
                        "--memory, or unload a model",
                        needed, mu_format_bytes(mean_bytes).text,
                        mu_format_bytes(needed * mean_bytes).text, count, room,
                        mu_format_bytes(room * mean_bytes).text);
    return MU_OK;
}

/* Deals the experts out one by one, each to the worker that then has the fewest for each core. */
static void deal(const ring *all, uint64_t total, const mu_candidate *candidates, size_t count,
                 uint64_t *quotas) {
    for (uint64_t dealt = 0; dealt < total; dealt++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++)
            if ((best == count || (quotas[i] + 1) * candidates[best].cores <
                                      (quotas[best] + 1) * candidates[i].cores) &&
                quotas[i] < capacity_of(all, &candidates[i]))
                best = i;
        quotas[best]++;
    }
}

static mu_status add_share(const ring *all, const mu_candidate *worker, uint64_t start,
                           uint64_t length, mu_messages *shares) {
    MU_SCOPED(mu_messages_clear) mu_messages assignments = {0};
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < all->layer_count; i++) {
        uint32_t experts[MU_MAX_EXPERTS];
        mu_pb_layer_experts held =
            MU_PB(layer_experts, .layer = all->layers[i], .experts = experts);
        for (uint32_t expert = 0; expert < all->experts; expert++) {
            uint64_t place = (uint64_t)expert * all->layer_count + i;
            if ((place >= start ? place - start : place + all->size - start) < length)
                experts[held.n_experts++] = expert;
        }
        bytes += held.n_experts * all->expert_bytes[held.layer];
        if (held.n_experts > 0)
            MU_TRY(mu_messages_add(&assignments, &held.base));
    }
    mu_pb_share share =
        MU_PB(share, .worker_id = (char *)worker->id, .address = (char *)worker->address,
              .expert_count = (uint32_t)length, .bytes = bytes, .n_assignments = assignments.count,
              .assignments = assignments.items);
    return mu_messages_add(shares, &share.base);
}

mu_status mu_place(const mu_manifest *manifest, const uint64_t *expert_bytes, uint32_t replicas,
                   const mu_candidate *candidates, size_t count, mu_messages *shares) {
    ring all = {.experts = manifest->experts, .expert_bytes = expert_bytes};
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        if (!manifest->sparse[layer])
            continue;
        all.layers[all.layer_count++] = layer;
        all.turn_bytes += expert_bytes[layer];
        all.largest_bytes = MU_MAX(all.largest_bytes, expert_bytes[layer]);
    }
    all.size = (uint64_t)all.layer_count * all.experts;
    if (all.size == 0 || all.largest_bytes == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the model has no experts");
    MU_TRY(check_fit(&all, replicas, candidates, count));

    MU_SCOPED(mu_free_drop) uint64_t *quotas = NULL;
    MU_TRY(MU_NEW_ARRAY(quotas, count));
    deal(&all, all.size * replicas, candidates, count, quotas);
    uint64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        if (quotas[i] > 0)
            MU_TRY(add_share(&all, &candidates[i], start, quotas[i], shares));
        start = (start + quotas[i]) % all.size;
    }
    return MU_OK;
}
