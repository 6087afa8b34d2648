#include "coordinator/experts/heat.h"

static void heat_map_clear(mu_pb_heat_map *map) {
    free(map->traffic);
    free(map->copies);
    free(map->holders);
    free(map->workers);
}

static void add_layer(const mu_ledger *ledger, uint32_t layer, mu_pb_heat_map *map) {
    const size_t experts = ledger->manifest.experts;
    for (size_t expert = 0; expert < experts; expert++)
        map->traffic[map->n_traffic + expert] = (uint32_t)ledger->traffic[layer * experts + expert];
    for (uint32_t worker = 0; worker < ledger->stake_count; worker++) {
        const uint8_t *flags = ledger->stakes[worker]->copies + layer * experts;
        for (size_t expert = 0, at = map->n_traffic; expert < experts; expert++, at++)
            if (flags[expert] & MU_COPY_HELD && map->copies[at]++ == 0)
                map->holders[at] = worker;
    }
    map->n_copies = map->n_holders = map->n_traffic += experts;
}

static mu_status describe(const mu_placed *placed, mu_messages *out) {
    const mu_ledger *ledger = &placed->ledger;
    MU_SCOPED(heat_map_clear)
    mu_pb_heat_map map = MU_PB(heat_map, .model = (char *)mu_placed_name(placed));
    MU_TRY(MU_NEW_ARRAY(map.traffic, ledger->places));
    MU_TRY(MU_NEW_ARRAY(map.copies, ledger->places));
    MU_TRY(MU_NEW_ARRAY(map.holders, ledger->places));
    MU_TRY(MU_NEW_ARRAY(map.workers, ledger->stake_count));
    for (; map.n_workers < ledger->stake_count; map.n_workers++)
        map.workers[map.n_workers] = ledger->stakes[map.n_workers]->worker_id;
    for (uint32_t layer = 0; layer < ledger->manifest.layers; layer++)
        if (ledger->manifest.sparse[layer])
            add_layer(ledger, layer, &map);
    return mu_messages_add(out, &map.base);
}

mu_status mu_heat_describe(const mu_registry *registry, mu_messages *out) {
    MU_LIST_EACH (at, &registry->models)
        MU_TRY(describe(MU_OWNER(at, mu_placed, link), out));
    return MU_OK;
}
