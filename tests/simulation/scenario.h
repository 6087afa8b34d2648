/* One job's clients, and what must hold for it. Any function but `begin` and `end` may be NULL. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "cluster.h"

typedef struct sim_scenario {
    const char *name;
    unsigned least_workers, most_workers;

    /* Once for all seeds: writes what they read. */
    void (*prepare)(const char *model_dir);

    /* Adds the clients. */
    void (*begin)(void);

    /* Between any two events of the coordinator's main engine, and of its bulk one. */
    void (*check_main)(const mu_coordinator *coordinator);
    void (*check_bulk)(const mu_coordinator *coordinator);

    /* After the faults: waits for the job to go well again, and retires the clients. */
    void (*end)(void);

    /* Last, when the daemons have stopped calling one another. */
    void (*check_rest)(void);
} sim_scenario;

extern const sim_scenario sim_membership, sim_experts, sim_collectives, sim_training, sim_groups;

#endif
