#include "coordinator/experts/sources.h"

enum kinship {
    HAS_CHECKPOINT,
    HAS_EXPERTS,
    UNKNOWN, /* it may have the checkpoint, and have been given none of it */
    KINSHIPS
};

static const size_t most_of[KINSHIPS] = {6, 16, 8};

static enum kinship kinship_of(const mu_ledger *ledger, const mu_stake *stake,
                               const mu_pb_layer_experts *wanted) {
    if (stake->has_checkpoint)
        return HAS_CHECKPOINT;
    const uint8_t *copies = stake->copies + (size_t)wanted->layer * ledger->manifest.experts;
    for (size_t i = 0; i < wanted->n_experts; i++)
        if (copies[wanted->experts[i]] & MU_COPY_HELD)
            return HAS_EXPERTS;
    return UNKNOWN;
}

mu_status mu_list_sources(const mu_placed *placed, const mu_stake *asker,
                          const mu_pb_layer_experts *wanted, mu_messages *out) {
    const mu_ledger *ledger = &placed->ledger;
    size_t start = 0;
    while (ledger->stakes[start] != asker)
        start++;
    MU_TRY(mu_messages_add(out, &MU_PB(source, .complete = placed->has_checkpoint).base));
    for (enum kinship kinship = HAS_CHECKPOINT; kinship < KINSHIPS; kinship++) {
        for (size_t i = 1, added = 0; i < ledger->stake_count && added < most_of[kinship]; i++) {
            mu_stake *stake = ledger->stakes[(start + i) % ledger->stake_count];
            if (stake->attendance == MU_ABSENT || kinship_of(ledger, stake, wanted) != kinship)
                continue;
            MU_TRY(mu_messages_add(out, &MU_PB(source, .worker_id = stake->worker_id,
                                               .address = stake->address.text,
                                               .complete = stake->has_checkpoint)
                                             .base));
            added++;
        }
    }
    return MU_OK;
}
