#include "tensor/grid.h"

#include <string.h>

/* Columns to transpose at a time, which fill at least a cache line of each row. */
#define BAND 32U

mu_grid mu_grid_of(uint32_t rows, uint32_t columns, uint32_t cell_bytes, mu_weave weave) {
    uint32_t row_step = weave.transposed ? cell_bytes : columns * cell_bytes;
    return (mu_grid){
        .rows = rows,
        .columns = columns,
        .cell_bytes = cell_bytes,
        .row_step = weave.interleaved ? weave.matrices * row_step : row_step,
        .column_step = weave.transposed ? weave.matrices * rows * cell_bytes : cell_bytes,
        .sibling_step = weave.interleaved ? row_step : (uint64_t)rows * row_step,
    };
}

uint64_t mu_grid_span(const mu_grid *grid) {
    return (uint64_t)(grid->rows - 1) * grid->row_step +
           (uint64_t)(grid->columns - 1) * grid->column_step + grid->cell_bytes;
}

static mu_status read_by_row(const mu_grid *grid, mu_grid_place place, char *out) {
    size_t row_bytes = (size_t)grid->columns * grid->cell_bytes;
    if (grid->row_step == row_bytes)
        return mu_shard_read(place.shard, place.offset, mu_grid_span(grid), out);
    MU_SCOPED(mu_free_drop) char *span = NULL;
    MU_TRY(MU_NEW_ARRAY(span, mu_grid_span(grid)));
    MU_TRY(mu_shard_read(place.shard, place.offset, mu_grid_span(grid), span));
    for (size_t row = 0; row < grid->rows; row++)
        memcpy(out + row * row_bytes, span + row * grid->row_step, row_bytes);
    return MU_OK;
}

/* `cell_bytes` is the grid's, for a caller to give as a constant. */
static inline void spread_band(const mu_grid *grid, size_t cell_bytes, mu_pieces columns,
                               const char *band, char *out) {
    for (size_t row = 0; row < grid->rows; row++, out += grid->columns * cell_bytes)
        for (size_t i = 0; i < columns.count; i++)
            memcpy(out + i * cell_bytes, band + i * columns.size + row * grid->row_step,
                   cell_bytes);
}

static mu_status read_by_column(const mu_grid *grid, mu_grid_place place, char *out) {
    mu_pieces columns = {.step = grid->column_step,
                         .size = (size_t)(grid->rows - 1) * grid->row_step + grid->cell_bytes};
    MU_SCOPED(mu_free_drop) char *band = NULL;
    MU_TRY(MU_NEW_ARRAY(band, BAND * columns.size));
    for (uint32_t first = 0; first < grid->columns; first += BAND) {
        char *corner = out + (size_t)first * grid->cell_bytes;
        columns.offset = place.offset + first * columns.step;
        columns.count = MU_MIN(BAND, grid->columns - first);
        MU_TRY(mu_shard_gather(place.shard, columns, band));
        if (grid->cell_bytes == sizeof(uint16_t))
            spread_band(grid, sizeof(uint16_t), columns, band, corner);
        else
            spread_band(grid, grid->cell_bytes, columns, band, corner);
    }
    return MU_OK;
}

mu_status mu_grid_read(const mu_grid *grid, mu_grid_place place, uint32_t first_row,
                       uint32_t row_count, void *out) {
    if (row_count == 0)
        return MU_OK;
    mu_grid strip = *grid;
    strip.rows = row_count;
    place.offset += (uint64_t)first_row * grid->row_step;
    return mu_grid_is_transposed(grid) ? read_by_column(&strip, place, out)
                                       : read_by_row(&strip, place, out);
}
