#include "coordinator/experts/reliance.h"

/* Adds the flags of the workers that stay to `others`, which has a place for each expert. */
static void gather(const mu_ledger *ledger, const mu_roster *roster, const mu_stake *own,
                   uint8_t *others) {
    for (size_t i = 0; i < ledger->stake_count; i++) {
        const mu_stake *stake = ledger->stakes[i];
        const mu_roster_entry *worker = mu_roster_find(roster, stake->worker_id);
        if (stake == own || stake->attendance == MU_ABSENT || !worker || worker->presence.stopping)
            continue;
        for (size_t place = 0; place < ledger->places; place++)
            others[place] |=
                stake->attendance == MU_SERVING ? stake->copies[place] : MU_COPY_PLANNED;
    }
}

mu_reliance mu_reliance_on(const mu_ledger *ledger, const mu_roster *roster,
                           const char *worker_id) {
    const mu_stake *own = mu_ledger_find(ledger, worker_id);
    if (!own)
        return MU_RELIANCE_NONE;
    MU_SCOPED(mu_free_drop) uint8_t *others = NULL;
    if (mu_failed(MU_NEW_ARRAY(others, ledger->places)))
        return MU_RELIANCE_PASSING;
    gather(ledger, roster, own, others);
    mu_reliance reliance = MU_RELIANCE_NONE;
    for (size_t place = 0; place < ledger->places; place++) {
        if (!(own->copies[place] & MU_COPY_HELD) || others[place] & MU_COPY_HELD)
            continue;
        if (others[place] & MU_COPY_WANTED)
            return MU_RELIANCE_PASSING;
        reliance = MU_RELIANCE_STUCK;
    }
    return reliance;
}
