/* What makes an Exec valid, for the router and the workers alike. */
#ifndef MU_CLIENT_EXEC_RULES_H
#define MU_CLIENT_EXEC_RULES_H

#include "base/clock.h"
#include "rpc/exec.h"

/* Of the rows, and of the output; weighted sums count as f32, which is how their parts travel. */
#define MU_MAX_EXEC_BYTES (512 * MU_MIB)
#define MU_MAX_EXEC_PAIRS (4 * MU_MIB)

/* The sizes of a valid request. */
typedef struct mu_exec_sizes {
    size_t rows, pairs;
    size_t row_bytes; /* of one row */
    mu_dtype output_dtype;
    size_t output_rows, output_row_bytes;
} mu_exec_sizes;

/* Whether the output is each row's sum, and not a row for each pair. */
static inline bool mu_exec_sums(const mu_exec_request *request) {
    return request->weighted && !request->per_pair;
}

/* What `pairs` of so many different experts cost, in bytes of weights read. An expert's later rows
 * find its weights in the cache. */
static inline uint64_t mu_exec_work(uint64_t expert_bytes, size_t experts, size_t pairs) {
    return expert_bytes * experts + expert_bytes * (pairs - experts) / 8;
}

static inline size_t mu_exec_output_bytes(const mu_exec_sizes *sizes) {
    return sizes->output_rows * sizes->output_row_bytes;
}

/* Checks the types and the limits, given only counts, before any memory is taken for the arrays. */
MU_MUST_USE mu_status mu_exec_measure(const mu_exec_request *request, uint32_t hidden,
                                      uint64_t rows, size_t pairs, mu_exec_sizes *out);

/* Checks all of `request` against the model `name`. */
MU_MUST_USE mu_status mu_exec_check(const mu_exec_request *request, const char *name,
                                    const mu_manifest *manifest, mu_exec_sizes *out);

MU_MUST_USE mu_status mu_layer_check(const mu_manifest *manifest, uint32_t layer);
MU_MUST_USE mu_status mu_expert_check(const mu_manifest *manifest, uint32_t layer, uint32_t expert);

/* Makes the output of a request, not initialised. */
MU_MUST_USE mu_status mu_exec_create_output(const mu_exec_sizes *sizes, uint32_t hidden,
                                            mu_exec_tensor *out);

/* When a request that arrives now, on a call that ends at `call_deadline`, runs out of time. */
mu_time mu_exec_deadline(const mu_exec_request *request, mu_time call_deadline);

#endif
