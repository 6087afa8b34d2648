/* A job with no I/O around it, and a clock that the test moves. */
#ifndef MU_TESTS_COLLECTIVES_RIG_H
#define MU_TESTS_COLLECTIVES_RIG_H

#include "collectives/job.h"
#include "support/testing.h"

#define RIG_TIMEOUT (60 * MU_SECOND)

typedef struct caller {
    mu_waiter waiter;
    bool answered, withdrawn;
    mu_list link;
} caller;

typedef struct rig {
    mu_kernels kernels;
    mu_budget own_budget;
    mu_job *job;
    mu_time now;
    mu_list callers;
} rig;

/* `budget` may be NULL, for a large one of its own. */
void rig_open(rig *test, uint32_t world_size, mu_budget *budget);

/* Checks that every caller that stayed gets an answer, and that all memory is given back. */
void rig_close(rig *test);

/* Takes the piece's data. The caller lives until the rig closes. */
caller *rig_send(rig *test, mu_piece piece);
void rig_hear(rig *test, mu_piece piece);
void rig_withdraw(caller *gone);
void rig_pass(rig *test, mu_time span);

#endif
