#include "kernels/compute.h"

#include <string.h>

#include "kernels/dispatch.h"
#include "kernels/expert.h"
#include "kernels/wave.h"

/* Holds weighted sums in f32 until they are narrowed to a 16-bit output. */
#define TOTALS_BYTES (6 * MU_MIB)

/* A batch with fewer multiply-adds than this ends before another thread could wake and help. */
#define SHARED_WORK 600000

struct mu_compute {
    mu_kernels kernels;
    mu_pool *pool;
    mu_arena *arena;
    mu_plan *plan;
    mu_block scratch; /* for waves, then for totals */
};

mu_status mu_compute_create_for(const char *isa, uint32_t threads, mu_compute **out) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    MU_TRY(MU_NEW(compute));
    MU_TRY(mu_kernels_choose(isa, &compute->kernels));
    MU_TRY(mu_pool_create(threads, &compute->pool));
    MU_TRY(mu_arena_create(&compute->arena));
    MU_TRY(MU_NEW(compute->plan));
    MU_TRY(mu_arena_take(compute->arena, MU_WAVE_BYTES + TOTALS_BYTES, &compute->scratch));
    *out = MU_TAKE(compute);
    return MU_OK;
}

mu_status mu_compute_create(uint32_t threads, mu_compute **out) {
    mu_kernels kernels;
    MU_TRY(mu_kernels_choose_default(&kernels));
    return mu_compute_create_for(kernels.isa, threads, out);
}

void mu_compute_destroy(mu_compute *compute) {
    mu_block_release(&compute->scratch);
    free(compute->plan);
    mu_arena_drop(&compute->arena);
    mu_pool_drop(&compute->pool);
    free(compute);
}

const char *mu_compute_isa(const mu_compute *compute) {
    return compute->kernels.isa;
}

mu_pool *mu_compute_pool(mu_compute *compute) {
    return compute->pool;
}

mu_status mu_expert_create(const mu_compute *compute, const mu_expert_shape *shape,
                           mu_expert_source source, mu_expert **out) {
    return mu_expert_pack(compute->arena, shape, source, out);
}

static bool is_worth_sharing(const mu_batch *batch) {
    if (batch->pair_count == 0)
        return false;
    const mu_expert_shape *shape = &batch->pair_experts[0]->shape;
    return batch->pair_count >
           SHARED_WORK / ((size_t)MU_PROJECTIONS * shape->hidden * shape->inner);
}

static void run_rows(mu_plan *plan, const mu_waves *waves) {
    if (waves->totals && !waves->batch->continues)
        memset(waves->totals, 0,
               (waves->rows.end - waves->rows.first) * waves->batch->hidden *
                   sizeof *waves->totals);
    for (size_t next = 0; mu_plan_next(plan, waves->batch, waves->rows, &next);)
        mu_waves_run(waves, plan);
}

/* Sums as many rows at a time as the totals hold, so that each is rounded only once. */
static void run_and_narrow(mu_plan *plan, mu_waves *waves) {
    const mu_batch *batch = waves->batch;
    size_t most = TOTALS_BYTES / sizeof(float) / batch->hidden;
    size_t rows = mu_divide_up(batch->row_count, mu_divide_up(batch->row_count, most));
    size_t row_bytes = batch->hidden * mu_dtype_lookup(batch->out_dtype)->bytes;
    waves->totals = (void *)(waves->scratch + MU_WAVE_BYTES);
    for (size_t first = 0; first < batch->row_count; first += rows) {
        waves->rows = (mu_row_range){first, MU_MIN(first + rows, batch->row_count)};
        run_rows(plan, waves);
        waves->kernels->narrow[batch->out_dtype](waves->totals,
                                                 (char *)batch->out + first * row_bytes,
                                                 (waves->rows.end - first) * batch->hidden);
    }
}

mu_status mu_compute_run(mu_compute *compute, const mu_batch *batch) {
    if (batch->row_count == 0)
        return MU_OK;
    mu_waves waves = {
        .batch = batch,
        .kernels = &compute->kernels,
        .pool = is_worth_sharing(batch) ? compute->pool : NULL,
        .scratch = compute->scratch.data,
        .rows = {0, batch->row_count},
        .totals = batch->weighted ? batch->out : NULL,
    };
    if (waves.pool)
        mu_pool_rouse(waves.pool);
    if (batch->weighted && batch->out_dtype != MU_F32)
        run_and_narrow(compute->plan, &waves);
    else
        run_rows(compute->plan, &waves);
    mu_pool_rest(compute->pool);
    return MU_OK;
}
