#include "tensor/decode.h"

#include <math.h>
#include <string.h>

/* Some rows of a slot. */
typedef struct strip {
    const mu_field *field;
    mu_grid_place place;
    uint32_t first_row, rows;
} strip;

static size_t count_cells(strip from) {
    return (size_t)from.rows * from.field->grid.columns;
}

/* The caller frees `*out`, even after a failure. */
static mu_status read_cells(strip from, uint8_t **out) {
    MU_TRY(MU_NEW_ARRAY(*out, count_cells(from) * from.field->grid.cell_bytes));
    return mu_grid_read(&from.field->grid, from.place, from.first_row, from.rows, *out);
}

static mu_status read_widened(strip from, float *out) {
    MU_SCOPED(mu_free_drop) uint8_t *cells = NULL;
    MU_TRY(read_cells(from, &cells));
    mu_dtype_lookup((mu_dtype)from.field->format)->widen(cells, out, count_cells(from));
    return MU_OK;
}

/* E4M3 has no infinity, and one NaN of each sign. */
static float widen_fp8(unsigned code) {
    unsigned exponent = code >> 3 & 15;
    unsigned fraction = code & 7;
    float magnitude =
        exponent > 0 ? (float)((8 + fraction) << exponent) * 0x1p-10F : (float)fraction * 0x1p-9F;
    return (code & 127) == 127 ? NAN : code & 128 ? -magnitude : magnitude;
}

static mu_status read_fp8(strip weights, strip scales, float *out) {
    const uint32_t block_rows = scales.field->block_rows;
    const size_t block_columns = scales.field->block_columns;
    const size_t columns = weights.field->grid.columns;
    scales.first_row = weights.first_row / block_rows;
    scales.rows =
        (uint32_t)mu_divide_up(weights.first_row + weights.rows, block_rows) - scales.first_row;
    MU_SCOPED(mu_free_drop) uint8_t *codes = NULL;
    MU_SCOPED(mu_free_drop) float *factors = NULL;
    MU_TRY(MU_NEW_ARRAY(factors, count_cells(scales)));
    MU_TRY(read_widened(scales, factors));
    MU_TRY(read_cells(weights, &codes));

    float values[UINT8_MAX + 1];
    for (unsigned code = 0; code < MU_COUNT(values); code++)
        values[code] = widen_fp8(code);
    for (size_t row = 0, at = 0; row < weights.rows; row++) {
        size_t band = (weights.first_row + row) / block_rows - scales.first_row;
        const float *factor = factors + band * scales.field->grid.columns;
        for (size_t column = 0; column < columns; column += block_columns, factor++)
            for (size_t end = at + MU_MIN(block_columns, columns - column); at < end; at++)
                out[at] = values[codes[at]] * *factor;
    }
    return MU_OK;
}

/* From bytes of the codes 2i and 2i + 1, to bytes of the codes i and i + 16. */
static void regroup_nibbles(const uint8_t *restrict pairs, uint8_t *restrict out) {
    const size_t half = MU_RUN / 4;
    for (size_t i = 0; i < half; i++) {
        out[2 * i] = (uint8_t)((pairs[i] & 15) | pairs[half + i] << 4);
        out[2 * i + 1] = (uint8_t)(pairs[i] >> 4 | (pairs[half + i] & 0xF0));
    }
}

static mu_status read_fp4(strip weights, strip scales, uint8_t *out) {
    MU_SCOPED(mu_free_drop) uint8_t *codes = NULL;
    MU_SCOPED(mu_free_drop) uint8_t *exponents = NULL;
    MU_TRY(read_cells(weights, &codes));
    MU_TRY(read_cells(scales, &exponents));
    for (size_t i = 0, blocks = count_cells(weights); i < blocks; i++) {
        uint8_t *block = out + i * mu_formats[MU_MXFP4].block_bytes;
        block[0] = exponents[i];
        regroup_nibbles(codes + i * (MU_RUN / 2), block + 1);
    }
    return MU_OK;
}

mu_status mu_decode_rows(const mu_layer_map *layer, uint32_t expert, mu_part part,
                         uint32_t first_row, uint32_t row_count, void *out) {
    strip rows = {&layer->fields[part], layer->places[expert][part], first_row, row_count};
    if (row_count == 0)
        return MU_OK;
    if (mu_part_is_bias(part))
        return read_widened(rows, out);
    if (rows.field->coding == MU_CODING_NONE)
        return mu_grid_read(&rows.field->grid, rows.place, first_row, row_count, out);
    size_t slot = MU_SCALES + (size_t)part;
    strip scales = {&layer->fields[slot], layer->places[expert][slot], first_row, row_count};
    return rows.field->coding == MU_CODING_FP8 ? read_fp8(rows, scales, out)
                                               : read_fp4(rows, scales, out);
}
