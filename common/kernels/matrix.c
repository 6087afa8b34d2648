#include "kernels/matrix.h"

#include <string.h>

/* Steps to transpose at a time, so that what is read and what is written stay in the L1 cache. */
#define BURST 32

/* A pair of bf16 is what a dot-product instruction takes, and elsewhere widens with one shift and
 * one mask. */
static const size_t step_inputs[] = {[MU_F32] = 1, [MU_F16] = 1, [MU_BF16] = 2};

mu_matrix mu_matrix_of(mu_dtype dtype, size_t outputs, size_t inputs) {
    return (mu_matrix){
        .dtype = dtype,
        .outputs = outputs,
        .inputs = inputs,
        .step_inputs = step_inputs[dtype],
        .lane_bytes = step_inputs[dtype] * mu_dtype_lookup(dtype)->bytes,
        .steps = mu_divide_up(inputs, step_inputs[dtype]),
    };
}

/* Spreads `size` bytes of a row along a lane. Constant sizes turn each copy into one move. */
static void fill_lane(unsigned char *lane, size_t step_bytes, size_t lane_bytes,
                      const unsigned char *row, size_t size) {
    size_t at = 0;
    if (lane_bytes == sizeof(uint32_t))
        for (; at + sizeof(uint32_t) <= size; at += sizeof(uint32_t), lane += step_bytes)
            memcpy(lane, row + at, sizeof(uint32_t));
    for (; at < size; at += sizeof(uint16_t), lane += step_bytes)
        memcpy(lane, row + at, sizeof(uint16_t));
}

void mu_panel_pack(const mu_matrix *matrix, size_t panel, size_t lane, const void *rows,
                   size_t count) {
    size_t lane_bytes = matrix->lane_bytes;
    size_t row_bytes = matrix->inputs * mu_dtype_lookup(matrix->dtype)->bytes;
    size_t step_bytes = mu_panel_width(matrix, panel) * lane_bytes;
    for (size_t step = 0; step < matrix->steps; step += BURST) {
        unsigned char *to = mu_panel_data(matrix, panel) + step * step_bytes + lane * lane_bytes;
        const unsigned char *from = (const unsigned char *)rows + step * lane_bytes;
        size_t size = MU_MIN(BURST * lane_bytes, row_bytes - step * lane_bytes);
        for (size_t row = 0; row < count; row++)
            fill_lane(to + row * lane_bytes, step_bytes, lane_bytes, from + row * row_bytes, size);
    }
}
