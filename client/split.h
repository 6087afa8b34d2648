/* Cutting an Exec into portions for workers, and putting their answers together. No I/O. */
#ifndef MU_CLIENT_SPLIT_H
#define MU_CLIENT_SPLIT_H

#include "client/exec_rules.h"
#include "client/routes.h"

/* The whole call. Zeroed is empty. */
typedef struct mu_split {
    mu_exec_request request;
    mu_exec_sizes sizes;
    uint32_t hidden;
    bool by_pair; /* portions return each pair's weighted result, to be added here in order */
} mu_split;

/* What one worker is asked: its own pairs, and only the rows that they name. Zeroed is empty. */
typedef struct mu_portion {
    uint32_t *pairs; /* where they are in the whole, ascending */
    size_t pair_count;
    uint32_t *rows; /* likewise */
    mu_exec_request request;
    mu_exec_sizes sizes;
    mu_blob *output; /* once accepted */
    size_t merged;   /* rows of the output used so far */
} mu_portion;

/* Checks `request`, and shares what it needs. */
MU_MUST_USE mu_status mu_split_begin(const mu_routes *routes, const mu_exec_request *request,
                                     mu_split *out);
void mu_split_clear(mu_split *split);

/* Of its rows and its output. */
static inline size_t mu_split_bytes(const mu_split *split) {
    return mu_blob_size(split->request.rows.data) + mu_exec_output_bytes(&split->sizes);
}

/* Makes the request of a portion that has its pairs. */
MU_MUST_USE mu_status mu_split_cut(const mu_split *split, mu_portion *portion);
void mu_portion_clear(mu_portion *portion);

/* Keeps a worker's output, if it is what was asked for. */
MU_MUST_USE mu_status mu_portion_accept(mu_portion *portion, const mu_exec_tensor *output);

/* From portions that have their outputs, and each pair once. Their sums are added in this order.
 * The caller owns the result's blob. */
MU_MUST_USE mu_status mu_split_merge(const mu_split *split, mu_portion *const *portions,
                                     size_t count, mu_exec_tensor *out);

#endif
