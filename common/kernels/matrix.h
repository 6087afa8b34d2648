/* The packed layout of weights.
 *
 * A matrix is a run of panels. A panel holds the weights of MU_PANEL outputs as a run of steps, and
 * a step holds, for each of those outputs in turn, the weights of the next one or two inputs. So a
 * kernel reads memory straight through, and each of its vector lanes sums one output.
 *
 * The last panel is only as wide as it needs to be. Kernels read MU_PANEL lanes all the same, and
 * the sums of the extra lanes are ignored, so MU_MATRIX_SLACK readable bytes must follow.
 *
 * Quantised weights have whole panels, whose steps quantized.h describes. */
#ifndef MU_KERNELS_MATRIX_H
#define MU_KERNELS_MATRIX_H

#include <stdint.h>

#include "base/memory.h"
#include "kernels/sizes.h"
#include "tensor/format.h"

enum {
    MU_MATRIX_SLACK = MU_PANEL * sizeof(float)
};

typedef struct mu_matrix {
    unsigned char *data; /* borrowed */
    mu_format format;
    size_t outputs;
    size_t inputs;
    size_t step_inputs; /* the inputs in a step; an odd one out is paired with zero */
    size_t lane_bytes;  /* one output's share of a step */
    size_t steps;       /* in a panel */
} mu_matrix;

/* A matrix that has no data yet. */
mu_matrix mu_matrix_of(mu_format format, size_t outputs, size_t inputs);

static inline size_t mu_matrix_bytes(const mu_matrix *matrix) {
    return matrix->outputs * matrix->steps * matrix->lane_bytes;
}

static inline size_t mu_matrix_panels(const mu_matrix *matrix) {
    return mu_divide_up(matrix->outputs, MU_PANEL);
}

static inline size_t mu_panel_width(const mu_matrix *matrix, size_t panel) {
    return MU_MIN((size_t)MU_PANEL, matrix->outputs - panel * MU_PANEL);
}

static inline unsigned char *mu_panel_data(const mu_matrix *matrix, size_t panel) {
    return matrix->data + panel * MU_PANEL * matrix->steps * matrix->lane_bytes;
}

/* Packs a zeroed panel from its `count` rows, as a checkpoint has them. */
void mu_panel_pack(const mu_matrix *matrix, size_t panel, const void *rows, size_t count);

#endif
