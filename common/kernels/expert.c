#include "kernels/expert.h"

/* A source is asked for about this much at a time: few calls, yet a strip stays in the L2 cache. */
#define STRIP_BYTES (128 * MU_KIB)

static mu_status check_shape(const mu_expert_shape *shape) {
    if (!mu_dtype_is_for_experts(shape->dtype))
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown type %d of weights", (int)shape->dtype);
    if ((unsigned)shape->activation > MU_ACTIVATION_RELU)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unknown activation %d", (int)shape->activation);
    if (MU_MIN(shape->hidden, shape->inner) < 1 ||
        MU_MAX(shape->hidden, shape->inner) > MU_MAX_WIDTH)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "an expert's hidden size %u and inner size %u must be from 1 to %d",
                        shape->hidden, shape->inner, MU_MAX_WIDTH);
    return MU_OK;
}

static mu_expert lay_out(const mu_expert_shape *shape) {
    return (mu_expert){
        .shape = *shape,
        .gate_up = mu_matrix_of(shape->dtype, 2 * (size_t)shape->inner, shape->hidden),
        .down = mu_matrix_of(shape->dtype, shape->hidden, shape->inner),
    };
}

static size_t packed_bytes(const mu_expert *expert) {
    return mu_matrix_bytes(&expert->gate_up) + mu_matrix_bytes(&expert->down) + MU_MATRIX_SLACK;
}

static mu_status pack_projection(const mu_expert *expert, mu_projection projection,
                                 mu_expert_source source, void *context) {
    bool down = projection == MU_DOWN;
    const mu_matrix *matrix = down ? &expert->down : &expert->gate_up;
    size_t rows = down ? expert->shape.hidden : expert->shape.inner;
    size_t panel_rows = down ? MU_PANEL : MU_HALF_PANEL;
    size_t row_bytes = matrix->inputs * mu_dtype_lookup(matrix->dtype)->bytes;
    size_t strip_rows = MU_MIN(rows, mu_round_up(mu_divide_up(STRIP_BYTES, row_bytes), panel_rows));

    MU_SCOPED(mu_free_drop) unsigned char *strip = NULL;
    MU_TRY(MU_NEW_ARRAY(strip, strip_rows * row_bytes));
    for (size_t row = 0; row < rows; row += panel_rows) {
        if (row % strip_rows == 0)
            MU_TRY(source(context, projection, (uint32_t)row,
                          (uint32_t)MU_MIN(strip_rows, rows - row), strip));
        size_t count = MU_MIN(panel_rows, rows - row);
        mu_panel_pack(matrix, row / panel_rows, projection == MU_UP ? count : 0,
                      strip + row % strip_rows * row_bytes, count);
    }
    return MU_OK;
}

uint64_t mu_expert_bytes(const mu_expert_shape *shape) {
    mu_expert expert = lay_out(shape);
    return mu_block_footprint(packed_bytes(&expert));
}

mu_status mu_expert_pack(mu_arena *arena, const mu_expert_shape *shape, mu_expert_source source,
                         void *context, mu_expert **out) {
    MU_TRY(check_shape(shape));
    MU_SCOPED(mu_expert_drop) mu_expert *expert = NULL;
    MU_TRY(MU_NEW(expert));
    *expert = lay_out(shape);
    MU_TRY(mu_arena_take(arena, packed_bytes(expert), &expert->memory));
    expert->gate_up.data = expert->memory.data;
    expert->down.data = expert->memory.data + mu_matrix_bytes(&expert->gate_up);
    for (mu_projection projection = MU_GATE; projection < MU_PROJECTIONS; projection++)
        MU_TRY(pack_projection(expert, projection, source, context));
    *out = MU_TAKE(expert);
    return MU_OK;
}

void mu_expert_destroy(mu_expert *expert) {
    mu_block_release(&expert->memory);
    free(expert);
}
