/* How a matrix lies in a file, where it may share a tensor with others or be transposed. */
#ifndef MU_TENSOR_GRID_H
#define MU_TENSOR_GRID_H

#include "tensor/shard.h"

/* A cell is a value, or a block of them. Steps are in bytes. */
typedef struct mu_grid {
    uint32_t rows, columns, cell_bytes;
    uint32_t row_step, column_step;
    uint64_t sibling_step; /* to the next matrix that shares its rows */
} mu_grid;

/* How matrices of one size share a tensor. */
typedef struct mu_weave {
    uint32_t matrices;
    bool interleaved; /* they take turns row by row, and do not follow one another */
    bool transposed;  /* the tensor is [columns, rows] */
} mu_weave;

/* The first cell of a matrix. */
typedef struct mu_grid_place {
    const mu_shard *shard;
    uint64_t offset;
} mu_grid_place;

mu_grid mu_grid_of(uint32_t rows, uint32_t columns, uint32_t cell_bytes, mu_weave weave);

static inline bool mu_grid_is_transposed(const mu_grid *grid) {
    return grid->column_step != grid->cell_bytes;
}

/* Of its own cells. */
static inline uint64_t mu_grid_bytes(const mu_grid *grid) {
    return (uint64_t)grid->rows * grid->columns * grid->cell_bytes;
}

/* From the start of its first cell to the end of its last. */
uint64_t mu_grid_span(const mu_grid *grid);

/* Reads rows that it has, into a plain array of cells. A transposed grid takes one read for each
 * column, so it pays to ask for many rows. */
MU_MUST_USE mu_status mu_grid_read(const mu_grid *grid, mu_grid_place place, uint32_t first_row,
                                   uint32_t row_count, void *out);

#endif
