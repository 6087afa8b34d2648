/* A whole worker. */
#ifndef MU_WORKER_WORKER_H
#define MU_WORKER_WORKER_H

#include "base/memory.h"
#include "worker/options.h"

typedef struct mu_worker mu_worker;

MU_MUST_USE mu_status mu_worker_create(const mu_worker_options *options, mu_worker **out);

/* Joins and serves, until it is stopped or the coordinator refuses it. Once only. */
MU_MUST_USE mu_status mu_worker_run(mu_worker *worker);

/* Safe from any thread, and more than once. Unless it is `urgent`, the worker first serves on while
 * experts that only it holds move to others. */
void mu_worker_stop(mu_worker *worker, bool urgent);

/* Takes its leave, and gives the calls in hand a few seconds to finish. */
void mu_worker_destroy(mu_worker *worker);
MU_DEFINE_DROP(mu_worker, mu_worker_destroy);

#endif
