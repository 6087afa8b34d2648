/* Running experts on this machine's cores. */
#ifndef MU_KERNELS_COMPUTE_H
#define MU_KERNELS_COMPUTE_H

#include "base/memory.h"
#include "base/strings.h"
#include "kernels/pool.h"
#include "tensor/manifest.h"

/* The kernels that suit this CPU, a pool of threads, and scratch memory. */
typedef struct mu_compute mu_compute;

/* Packed weights. Once filled, safe to use from any thread. */
typedef struct mu_expert mu_expert;

/* `threads` counts the caller of mu_compute_run. The variable MUSTER_ISA forces a lower set of
 * kernels. */
MU_MUST_USE mu_status mu_compute_create(uint32_t threads, mu_compute **out);
void mu_compute_destroy(mu_compute *compute);
MU_DEFINE_DROP(mu_compute, mu_compute_destroy);

/* The same, with the set of kernels called `isa`, whatever MUSTER_ISA says. */
MU_MUST_USE mu_status mu_compute_create_for(const char *isa, uint32_t threads, mu_compute **out);

/* The threads, to borrow between batches. */
mu_pool *mu_compute_pool(mu_compute *compute);

/* The kernels in use: "avx2". */
const char *mu_compute_isa(const mu_compute *compute);

/* Adds the name of each set of kernels that this CPU can run, lowest first. */
MU_MUST_USE mu_status mu_compute_list_isas(mu_strings *out);

/* The memory that an expert takes. */
uint64_t mu_expert_bytes(const mu_expert_shape *shape);

/* Of one expert in each layer; 0 for a dense one. */
static inline void mu_list_expert_bytes(const mu_manifest *manifest,
                                        uint64_t out[static MU_MAX_LAYERS]) {
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        out[layer] = 0;
        if (manifest->sparse[layer]) {
            mu_expert_shape shape = mu_layer_shape(manifest, layer);
            out[layer] = mu_expert_bytes(&shape);
        }
    }
}

typedef struct mu_expert_source {
    /* Fills `out` with `row_count` rows of a part from `first_row` on, as a checkpoint has them. It
     * is asked for every row of every part once, in order. */
    mu_status (*read)(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                      void *out);
    void *context;
    uint32_t strip_rows; /* the fewest that are worth a read; may be 0 */
} mu_expert_source;

/* Reads an expert from `source` a strip at a time, and packs it for `compute`. Safe from any
 * thread, also during mu_compute_run. */
MU_MUST_USE mu_status mu_expert_create(const mu_compute *compute, const mu_expert_shape *shape,
                                       mu_expert_source source, mu_expert **out);

/* An expert lasts until its last owner releases it. Both are safe from any thread. */
mu_expert *mu_expert_share(mu_expert *expert);
void mu_expert_release(mu_expert *expert);
MU_DEFINE_DROP(mu_expert, mu_expert_release);

/* Rows, and the expert that each (row, expert) pair sends one to. All of it is borrowed. */
typedef struct mu_batch {
    const void *rows; /* [row_count, hidden] */
    mu_dtype row_dtype;
    size_t row_count;
    uint32_t hidden;
    size_t pair_count;
    const uint32_t *pair_rows;            /* each below row_count; in any order, repeats allowed */
    const mu_expert *const *pair_experts; /* all of one shape */
    bool weighted;
    const float *pair_weights; /* unless weighted, NULL or the scale of each pair's own result */
    /* [pair_count, hidden]; if weighted [row_count, hidden], zero for a row that has no pair. */
    void *out;
    mu_dtype out_dtype;
    /* If set, the `pair_count` pairs to compute, of any number in the arrays. A row's experts are
     * added in the order in which they are first named. */
    const uint32_t *order;
    bool continues; /* weighted sums, in f32, go on from what `out` has */
} mu_batch;

/* One thread at a time may run a batch, which the caller has checked. The same batch gives the same
 * bits, whatever the number of threads. Scratch memory is bounded, whatever the batch's size. */
MU_MUST_USE mu_status mu_compute_run(mu_compute *compute, const mu_batch *batch);

#endif
