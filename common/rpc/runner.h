/* A thread for what must stay off an engine's: long computing, and the disk. */
#ifndef MU_RPC_RUNNER_H
#define MU_RPC_RUNNER_H

#include "rpc/engine.h"

typedef struct mu_runner mu_runner;

/* Lives inside its owner. Zero it, then set the two functions. */
typedef struct mu_chore {
    mu_status (*work)(struct mu_chore *chore);               /* on the runner's thread */
    void (*done)(struct mu_chore *chore, mu_status outcome); /* then on the engine's; may free it */

    mu_runner *runner;
    mu_task task;
    mu_status outcome;
} mu_chore;

/* `name`, of at most 15 bytes, is the thread's in a debugger or in top. */
MU_MUST_USE mu_status mu_runner_create(mu_engine *engine, const char *name, mu_runner **out);

/* Steps the engine until every chore is done. */
void mu_runner_destroy(mu_runner *runner);
MU_DEFINE_DROP(mu_runner, mu_runner_destroy);

/* From the engine's thread. Chores run one at a time, and finish in order. */
void mu_runner_submit(mu_runner *runner, mu_chore *chore);

/* The chores that were submitted and are not done. */
size_t mu_runner_backlog(const mu_runner *runner);

#endif
