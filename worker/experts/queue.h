/* Which of the waiting jobs go next. No I/O, no clock.
 *
 * Short jobs for one layer go together, so that its weights are read once. The lowest layer goes
 * first: a client that is behind then catches up with those ahead, and they go on as one. Long jobs
 * go a slice at a time, in rotation, and share the time evenly with the short ones. */
#ifndef MU_WORKER_EXPERTS_QUEUE_H
#define MU_WORKER_EXPERTS_QUEUE_H

#include "worker/experts/turn.h"

/* The jobs of the last short turn, whose callers are expected back for the next layer. */
typedef struct mu_convoy {
    size_t count, back;
    uint32_t next_layer;
    mu_time left, patience;
} mu_convoy;

typedef struct mu_queue {
    mu_list short_jobs; /* oldest first */
    mu_list long_jobs;
    mu_time credit; /* what short jobs may still take before a long one has a slice */
    mu_convoy convoy;
    double promptness; /* the recent share of convoys that were all back within their patience */
} mu_queue;

void mu_queue_init(mu_queue *queue);

bool mu_exec_job_is_long(const mu_exec_job *job);

/* A job leaves by mu_list_remove. */
void mu_queue_add(mu_queue *queue, mu_exec_job *job);

/* Takes jobs out for a turn, whose slice if any is at most `slice_work` by mu_exec_work. With none
 * in it, returns when to ask again unless a job arrives first. */
mu_time mu_queue_next(mu_queue *queue, mu_time now, uint64_t slice_work, mu_turn *out);

/* After that turn has run, and before its jobs are answered or added again. */
void mu_queue_note(mu_queue *queue, const mu_turn *turn, mu_time now);

#endif
