/* Threads that share out numbered tasks. */
#ifndef MU_KERNELS_POOL_H
#define MU_KERNELS_POOL_H

#include "base/memory.h"

/* One thread at a time may use a pool, and not from inside a task. An idle pool uses no CPU. */
typedef struct mu_pool mu_pool;

/* `threads` counts the caller of mu_pool_run, so a pool of one starts no thread. */
MU_MUST_USE mu_status mu_pool_create(uint32_t threads, mu_pool **out);
void mu_pool_destroy(mu_pool *pool);
MU_DEFINE_DROP(mu_pool, mu_pool_destroy);

uint32_t mu_pool_threads(const mu_pool *pool);

/* `thread` is below the pool's count of threads, and differs between tasks that run at once. */
typedef void (*mu_pool_task)(void *context, size_t index, uint32_t thread);

/* Runs `task` once for each index below `count`, and returns when all have ended. Tasks are claimed
 * in order. The caller takes part as thread 0, and never waits for a thread that has no task. */
void mu_pool_run(mu_pool *pool, size_t count, mu_pool_task task, void *context);

/* The same, for many short tasks of which neighbours share data. Each thread works through a range
 * of its own, in order, and then helps with what is left of the others. */
void mu_pool_run_ranges(mu_pool *pool, size_t count, mu_pool_task task, void *context);

/* Put these around runs that follow one another closely. In between, a thread that has no task
 * polls briefly before it sleeps, which saves waking it for each run. */
void mu_pool_rouse(mu_pool *pool);
void mu_pool_rest(mu_pool *pool);

#endif
