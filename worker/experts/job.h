/* An Exec on this worker, from its arrival until it is answered. */
#ifndef MU_WORKER_EXPERTS_JOB_H
#define MU_WORKER_EXPERTS_JOB_H

#include "client/exec_rules.h"
#include "rpc/server.h"
#include "worker/experts/shelf.h"

typedef struct mu_exec_job {
    mu_list link;
    mu_request *request;
    const mu_exec_request *query;
    mu_time arrived, deadline;
    bool cancelled;

    mu_exec_sizes sizes;
    uint64_t model; /* its holding's serial */
    uint32_t hidden, layer_experts;
    uint64_t expert_bytes;
    uint32_t *order;     /* the pairs by expert, which fixes the order of sums */
    mu_expert **experts; /* by pair. The job has a share of each different one */

    size_t done;   /* of `order` */
    float *totals; /* the sums so far, if it takes several turns and its output is narrower */
    mu_exec_reply reply;
} mu_exec_job;

/* For a job that has its request and its query: checks it, and finds its experts. */
MU_MUST_USE mu_status mu_exec_job_prepare(mu_exec_job *job, mu_shelf *shelf);

/* Does not answer it. */
void mu_exec_job_destroy(mu_exec_job *job);

/* Whether the pair at this place in the order is the first of its expert. */
static inline bool mu_exec_job_starts_expert(const mu_exec_job *job, size_t place) {
    return place == 0 || job->experts[job->order[place]] != job->experts[job->order[place - 1]];
}

/* Sorts pairs by their experts, which are below `expert_count`, keeping the order of those of one.
 * The caller frees `*out`. */
MU_MUST_USE mu_status mu_sort_pairs(const uint32_t *experts, size_t count, uint32_t expert_count,
                                    uint32_t **out);

#endif
