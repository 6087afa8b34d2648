/* Dividing an Exec among workers, and putting their answers together. No I/O. */
#ifndef MU_CLIENT_SPLIT_H
#define MU_CLIENT_SPLIT_H

#include "client/exec_rules.h"
#include "client/routes.h"

/* What one worker is asked: its own pairs, and only the rows that they name. */
typedef struct mu_portion {
    uint32_t share;
    mu_exec_request request;
    mu_exec_sizes sizes;
    uint32_t *rows;  /* where its rows are in the whole, ascending */
    uint32_t *pairs; /* likewise */
    mu_blob *output; /* once accepted */
    size_t merged;   /* rows of the output used so far */
} mu_portion;

/* Zeroed is empty. */
typedef struct mu_split {
    mu_exec_sizes sizes;
    uint32_t hidden;
    bool weighted;
    mu_portion *parts; /* in the order of the shares, which is the order of summing */
    size_t part_count;
} mu_split;

/* Checks `request`, and shares or copies what it needs. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_split_plan(const mu_routes *routes, const mu_exec_request *request,
                                    mu_split *out);
void mu_split_clear(mu_split *split);

/* Keeps a worker's output, if it is what was asked for. */
MU_MUST_USE mu_status mu_portion_accept(mu_portion *part, const mu_exec_tensor *output);

/* Once every part has its output. The caller owns the result's blob. */
MU_MUST_USE mu_status mu_split_merge(mu_split *split, mu_exec_tensor *out);

#endif
