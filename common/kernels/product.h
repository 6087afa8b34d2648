/* Packed rows times a panel of weights: the portable loops around a kernel's tiles. */
#ifndef MU_KERNELS_PRODUCT_H
#define MU_KERNELS_PRODUCT_H

#include "kernels/kernels.h"
#include "kernels/matrix.h"
#include "kernels/quantized.h"

/* Rows packed as [slice, row, MU_SLICE], so that a pass over one slice reads straight through. */
typedef struct mu_operand {
    unsigned char *data; /* borrowed */
    size_t rows;         /* at most MU_GROUP_ROWS */
    size_t value_bytes;
} mu_operand;

static inline size_t mu_operand_value_bytes(const mu_product *product) {
    return product->operand == MU_I8 ? sizeof(mu_int8_run) / MU_RUN
                                     : mu_dtype_lookup(product->operand)->bytes;
}

static inline size_t mu_operand_row_bytes(size_t columns, size_t value_bytes) {
    return mu_round_up(columns, MU_SLICE) * value_bytes;
}

/* A row is contiguous from here to the end of the slice. */
static inline unsigned char *mu_operand_at(const mu_operand *operand, size_t row, size_t column) {
    size_t slice = column / MU_SLICE;
    size_t index = (slice * operand->rows + row) * MU_SLICE + column % MU_SLICE;
    return operand->data + index * operand->value_bytes;
}

/* Completes rows of `columns` values. Kernels may take values in pairs, so an odd one needs a zero
 * beside it. */
void mu_operand_finish(const mu_operand *operand, size_t columns);

/* Sets `sums`, which is [rows, MU_PANEL] and starts on a cache line. `next` is the panel that this
 * thread will probably multiply next, for prefetching. */
void mu_product_panel(const mu_product *product, const mu_matrix *matrix, size_t panel,
                      const mu_operand *operand, const void *next, float *sums);

#endif
