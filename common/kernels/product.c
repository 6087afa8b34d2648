#include "kernels/product.h"

#include <string.h>

void mu_operand_finish(const mu_operand *operand, size_t columns) {
    if (columns % 2)
        for (size_t row = 0; row < operand->rows; row++)
            memset(mu_operand_at(operand, row, columns), 0, operand->value_bytes);
}

/* Takes as many whole slices as it can in several streams, and returns how many. */
static size_t stream_slices(const mu_product *product, const mu_matrix *matrix,
                            const mu_operand *operand, mu_tile tile) {
    size_t slices = matrix->inputs / MU_SLICE;
    size_t done = 0;
    tile.steps = MU_SLICE / matrix->step_inputs;
    for (; slices - done > 1; done += tile.row_count) {
        tile.row_count = mu_divide_up(slices - done, mu_divide_up(slices - done, MU_STREAMS));
        tile.rows = mu_operand_at(operand, 0, done * MU_SLICE);
        product->multiply_slices(&tile);
        tile.weights += tile.row_count * tile.steps * tile.step_bytes;
    }
    return done;
}

void mu_product_panel(const mu_product *product, const mu_matrix *matrix, size_t panel,
                      const mu_operand *operand, const void *next, float *sums) {
    /* Tiles are of nearly equal height, as a short one would leave the multipliers waiting. */
    size_t tiles = mu_divide_up(operand->rows, product->tile_rows);
    size_t least_rows = operand->rows / tiles;
    size_t taller_tiles = operand->rows % tiles;
    size_t slice_steps = MU_SLICE / matrix->step_inputs;
    mu_tile tile = {
        .format = matrix->format,
        .weights = mu_panel_data(matrix, panel),
        .step_bytes = mu_panel_width(matrix, panel) * matrix->lane_bytes,
        .sums = sums,
        .spread = product->spreads && operand->rows <= MU_STREAM_ROWS,
    };
    /* Even, because a kernel may share it between two passes. */
    tile.ahead_bytes = mu_round_up(mu_divide_up(tile.step_bytes, tiles), 2);

    memset(sums, 0, operand->rows * MU_PANEL * sizeof *sums);
    size_t done = 0;
    if (operand->rows == 1 && product->multiply_slices && mu_panel_width(matrix, panel) == MU_PANEL)
        done = stream_slices(product, matrix, operand, tile);
    tile.weights += done * slice_steps * tile.step_bytes;
    for (size_t column = done * MU_SLICE, left = matrix->steps - done * slice_steps; left > 0;
         column += MU_SLICE) {
        tile.steps = MU_MIN(slice_steps, left);
        left -= tile.steps;
        const unsigned char *end = tile.weights + tile.steps * tile.step_bytes;
        if (operand->rows <= MU_STREAM_ROWS)
            tile.ahead = (uintptr_t)tile.weights + product->stream_distance;
        else
            tile.ahead = (uintptr_t)(left > 0 ? end : next);
        for (size_t i = 0, row = 0; i < tiles; i++, row += tile.row_count) {
            tile.row_count = least_rows + (i < taller_tiles);
            tile.rows = mu_operand_at(operand, row, column);
            tile.sums = sums + row * MU_PANEL;
            product->multiply(&tile);
            tile.ahead += tile.steps * tile.ahead_bytes;
        }
        tile.weights = end;
    }
}
