#include "kernels/matrix.h"

#include <string.h>

#include "kernels/quantized.h"
#include "kernels/transpose.h"

/* Steps to transpose at a time, so that what is read and what is written stay in the L1 cache. */
#define BURST 32

mu_matrix mu_matrix_of(mu_format format, size_t outputs, size_t inputs) {
    mu_matrix matrix = {.format = format, .outputs = outputs, .inputs = inputs};
    if (mu_format_is_quantized(format)) {
        matrix.outputs = mu_round_up(outputs, MU_PANEL);
        matrix.step_inputs = mu_formats[format].block_values;
        matrix.lane_bytes = mu_packing_of(format).step_bytes / MU_PANEL;
    } else {
        /* A pair of bf16 is what a dot-product instruction takes, and elsewhere widens with one
         * shift and one mask. */
        matrix.step_inputs = format == MU_FORMAT_BF16 ? 2 : 1;
        matrix.lane_bytes = mu_format_size(format, matrix.step_inputs);
    }
    matrix.steps = mu_divide_up(inputs, matrix.step_inputs);
    return matrix;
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

/* The same for four rows, of a multiple of 16 bytes, along lanes of a word. */
static void fill_four_lanes(unsigned char *lanes, size_t step_bytes, const unsigned char *rows,
                            size_t row_bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(mu_words)) {
        mu_words steps[MU_WORDS];
        mu_transpose_words(rows + at, row_bytes, steps);
        MU_UNROLL
        for (size_t i = 0; i < MU_WORDS; i++, lanes += step_bytes)
            memcpy(lanes, &steps[i], sizeof *steps);
    }
}

static void pack_floats(const mu_matrix *matrix, size_t panel, const void *rows, size_t count) {
    size_t lane_bytes = matrix->lane_bytes;
    size_t row_bytes = mu_format_size(matrix->format, matrix->inputs);
    size_t step_bytes = mu_panel_width(matrix, panel) * lane_bytes;
    for (size_t step = 0; step < matrix->steps; step += BURST) {
        unsigned char *to = mu_panel_data(matrix, panel) + step * step_bytes;
        const unsigned char *from = (const unsigned char *)rows + step * lane_bytes;
        size_t size = MU_MIN(BURST * lane_bytes, row_bytes - step * lane_bytes);
        size_t row = 0;
        if (lane_bytes == sizeof(uint32_t) && size % sizeof(mu_words) == 0)
            for (; row + MU_WORDS <= count; row += MU_WORDS)
                fill_four_lanes(to + row * lane_bytes, step_bytes, from + row * row_bytes,
                                row_bytes, size);
        for (; row < count; row++)
            fill_lane(to + row * lane_bytes, step_bytes, lane_bytes, from + row * row_bytes, size);
    }
}

void mu_panel_pack(const mu_matrix *matrix, size_t panel, const void *rows, size_t count) {
    if (mu_format_is_quantized(matrix->format))
        mu_quantized_pack(matrix->format, rows, count, matrix->steps, mu_panel_data(matrix, panel));
    else
        pack_floats(matrix, panel, rows, count);
}
