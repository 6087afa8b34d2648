/* One use of the worker's cores: some short jobs together, or a slice of a long one. */
#ifndef MU_WORKER_EXPERTS_TURN_H
#define MU_WORKER_EXPERTS_TURN_H

#include "worker/experts/job.h"

enum {
    MU_TURN_JOBS = 64
};

typedef struct mu_turn {
    mu_exec_job *jobs[MU_TURN_JOBS]; /* several are alike but for their rows and pairs, and whole */
    size_t count;
    size_t end; /* the place in a lone job's order at which to stop */

    /* Once it has run. */
    size_t pairs, experts;
    mu_time took;
} mu_turn;

/* A job that is then done has its output. That has the same bits whatever turns it took, and with
 * whomever. */
MU_MUST_USE mu_status mu_turn_run(mu_turn *turn, mu_compute *compute);

#endif
