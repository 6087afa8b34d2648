/* Random experts and a batch for them, checked against plain arithmetic in f64. */
#ifndef MU_TESTS_KERNELS_TRIAL_H
#define MU_TESTS_KERNELS_TRIAL_H

#include "kernels/compute.h"
#include "kernels/dispatch.h"

typedef struct trial_spec {
    mu_expert_shape shape;
    size_t experts;
    size_t rows;
    size_t pairs; /* each of a random row and a random expert */
    mu_dtype row_dtype;
    mu_dtype out_dtype;
    bool weighted;
} trial_spec;

/* A trial's weights are floats of one type. */
static inline mu_dtype trial_dtype(const mu_expert_shape *shape) {
    return (mu_dtype)shape->formats[MU_GATE];
}

/* An expert as a checkpoint has it. */
typedef struct stored_expert {
    mu_expert_shape shape;
    void *parts[MU_PARTS];
} stored_expert;

/* A test may change any of the arrays before it runs the trial. */
typedef struct trial {
    trial_spec spec;
    stored_expert *experts;
    void *rows;
    uint32_t *pair_rows;
    size_t *pair_experts;
    float *pair_weights;
} trial;

/* The same spec gives the same trial. */
trial trial_make(trial_spec spec);
void trial_clear(trial *self);

/* The `read` of a mu_expert_source whose context is a stored_expert. */
mu_status read_stored(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                      void *out);

size_t trial_out_bytes(const trial *self);

/* Returns the output, for the caller to free. */
void *trial_run(const trial *self, mu_compute *compute);

/* Fails the test unless every set of kernels that this CPU has agrees with f64. */
void trial_check(const trial *self);
void check_spec(trial_spec spec);

/* Calls `check` with each set of kernels that this CPU has. */
void for_each_set(void (*check)(const mu_kernels *kernels));

#endif
