#include "kernels/expert.h"

/* A source is asked for about this much at a time: few calls, yet a strip stays in the L2 cache. */
#define STRIP_BYTES (128 * MU_KIB)

static mu_status check_format(const mu_expert_shape *shape, mu_projection projection) {
    mu_format format = shape->formats[projection];
    uint32_t columns = mu_part_columns(shape, projection);
    if (!mu_format_is_known(format))
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown type %d of weights", (int)format);
    if (columns % mu_formats[format].block_values != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "rows of %u weights are not whole blocks of %s",
                        columns, mu_formats[format].name);
    return MU_OK;
}

static mu_status check_shape(const mu_expert_shape *shape) {
    for (mu_projection projection = MU_GATE; projection < MU_PROJECTIONS; projection++)
        MU_TRY(check_format(shape, projection));
    if ((unsigned)shape->activation >= MU_ACTIVATIONS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown activation %d", (int)shape->activation);
    if (MU_MIN(shape->hidden, shape->inner) < 1 ||
        MU_MAX(shape->hidden, shape->inner) > MU_MAX_WIDTH)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "an expert's hidden size %u and inner size %u must be from 1 to %d",
                        shape->hidden, shape->inner, MU_MAX_WIDTH);
    return MU_OK;
}

static mu_expert lay_out(const mu_expert_shape *shape) {
    mu_expert expert = {.shape = *shape, .owners = 1};
    for (mu_projection i = MU_GATE; i < MU_PROJECTIONS; i++)
        expert.matrices[i] =
            mu_matrix_of(shape->formats[i], mu_part_rows(shape, i), mu_part_columns(shape, i));
    return expert;
}

/* Of the parts before `end`, each of which starts a cache line. */
static size_t bytes_before(const mu_expert *expert, mu_part end) {
    size_t bytes = 0;
    for (mu_part i = MU_GATE; i < end; i++)
        bytes += mu_part_is_bias(i)
                     ? mu_round_up(mu_part_rows(&expert->shape, i), MU_PANEL) * sizeof(float)
                     : mu_round_up(mu_matrix_bytes(&expert->matrices[i]), MU_CACHE_LINE);
    return bytes;
}

static size_t packed_bytes(const mu_expert *expert) {
    return bytes_before(expert, mu_part_count(&expert->shape)) + MU_MATRIX_SLACK;
}

static mu_status pack_projection(const mu_expert *expert, mu_projection projection,
                                 mu_expert_source source) {
    size_t rows = mu_part_rows(&expert->shape, projection);
    size_t row_bytes = mu_stored_row_bytes(&expert->shape, projection);
    size_t strip_panels = mu_divide_up(STRIP_BYTES, MU_MAX(MU_PANEL * row_bytes, 1));
    size_t strip_rows =
        MU_MIN(rows, MU_MAX(strip_panels * MU_PANEL, mu_round_up(source.strip_rows, MU_PANEL)));

    MU_SCOPED(mu_free_drop) unsigned char *strip = NULL;
    MU_TRY(MU_NEW_ARRAY(strip, strip_rows * row_bytes));
    for (size_t row = 0; row < rows; row += MU_PANEL) {
        if (row % strip_rows == 0)
            MU_TRY(source.read(source.context, projection, (uint32_t)row,
                               (uint32_t)MU_MIN(strip_rows, rows - row), strip));
        mu_panel_pack(&expert->matrices[projection], row / MU_PANEL,
                      strip + row % strip_rows * row_bytes, MU_MIN((size_t)MU_PANEL, rows - row));
    }
    return MU_OK;
}

uint64_t mu_expert_bytes(const mu_expert_shape *shape) {
    mu_expert expert = lay_out(shape);
    return mu_block_footprint(packed_bytes(&expert));
}

mu_status mu_expert_pack(mu_arena *arena, const mu_expert_shape *shape, mu_expert_source source,
                         mu_expert **out) {
    MU_TRY(check_shape(shape));
    MU_SCOPED(mu_expert_drop) mu_expert *expert = NULL;
    MU_TRY(MU_NEW(expert));
    *expert = lay_out(shape);
    MU_TRY(mu_arena_take(arena, packed_bytes(expert), &expert->memory));
    for (mu_projection projection = MU_GATE; projection < MU_PROJECTIONS; projection++) {
        expert->matrices[projection].data = expert->memory.data + bytes_before(expert, projection);
        MU_TRY(pack_projection(expert, projection, source));
    }
    for (mu_part bias = MU_GATE_BIAS; bias < mu_part_count(shape); bias++) {
        void *values = expert->memory.data + bytes_before(expert, bias);
        expert->biases[bias - MU_GATE_BIAS] = values;
        MU_TRY(source.read(source.context, bias, 0, mu_part_rows(shape, bias), values));
    }
    *out = MU_TAKE(expert);
    return MU_OK;
}

mu_expert *mu_expert_share(mu_expert *expert) {
    atomic_fetch_add(&expert->owners, 1);
    return expert;
}

void mu_expert_release(mu_expert *expert) {
    if (atomic_fetch_sub(&expert->owners, 1) > 1)
        return;
    mu_block_release(&expert->memory);
    free(expert);
}
