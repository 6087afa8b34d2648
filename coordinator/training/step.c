/* A step first does all that can fail: it allocates, and reads what waited on the disk. Only then
 * does it write to the state. */
#include "coordinator/training/step.h"

#include <math.h>

#include "base/machine.h"
#include "coordinator/training/mean.h"
#include "coordinator/training/optimizer.h"
#include "kernels/dispatch.h"
#include "kernels/pool.h"

/* Enough to draw all the bandwidth of memory. */
#define MOST_THREADS 32U

typedef struct thread_state {
    mu_blob *scratch;
    mu_status failure;
} thread_state;

struct mu_stepper {
    const mu_layout *layout;
    const mu_run_settings *settings;
    mu_kernels kernels;
    mu_pool *pool;
    thread_state *threads;
    double *squares; /* the sum of them in each part of the gradient */
};

typedef struct step {
    mu_stepper *stepper;
    mu_mean mean;
    const mu_training_state *before;
    mu_training_state after; /* shares the blobs that are written in place */
    mu_parts gradient;       /* empty if the mean is taken on the way, a tile at a time */
    mu_factors factors;
} step;

static void step_clear(step *work) {
    mu_training_state_clear(&work->after);
    mu_parts_clear(&work->gradient);
}

mu_status mu_stepper_create(const mu_layout *layout, const mu_run_settings *settings,
                            uint32_t threads, mu_stepper **out) {
    size_t parts = mu_layout_parts(layout);
    if (threads == 0) {
        uint32_t cores = mu_machine_cores();
        threads = (uint32_t)MU_MIN(MU_MIN(cores, MOST_THREADS), MU_MAX(parts / 2, 1));
    }
    MU_SCOPED(mu_stepper_drop) mu_stepper *stepper = NULL;
    MU_TRY(MU_NEW(stepper));
    *stepper = (mu_stepper){.layout = layout, .settings = settings};
    MU_TRY(mu_kernels_choose_default(&stepper->kernels));
    MU_TRY(MU_NEW_ARRAY(stepper->squares, parts));
    MU_TRY(MU_NEW_ARRAY(stepper->threads, threads));
    MU_TRY(mu_pool_create(threads, &stepper->pool));
    for (uint32_t i = 0; i < threads; i++)
        MU_TRY(mu_blob_create(MU_MAX_PUSH_PART_BYTES, &stepper->threads[i].scratch));
    *out = MU_TAKE(stepper);
    return MU_OK;
}

void mu_stepper_destroy(mu_stepper *stepper) {
    for (uint32_t i = 0; stepper->pool && i < mu_pool_threads(stepper->pool); i++)
        mu_blob_release(stepper->threads[i].scratch);
    mu_pool_drop(&stepper->pool);
    free(stepper->threads);
    free(stepper->squares);
    free(stepper);
}

/* Makes `count` parts, of which the first `reusable` are those of `old` that have no other owner.
 */
static mu_status make_parts(const mu_layout *layout, size_t count, const mu_parts *old,
                            size_t reusable, mu_parts *out) {
    MU_TRY(mu_parts_create(count, out));
    for (size_t part = 0; part < count; part++) {
        if (part < reusable && atomic_load(&old->blobs[part]->owners) == 1)
            out->blobs[part] = mu_blob_share(old->blobs[part]);
        else
            MU_TRY(mu_blob_create(mu_layout_part_bytes(layout, part), &out->blobs[part]));
    }
    return MU_OK;
}

static bool needs_whole_gradient(const step *work) {
    const mu_mean *mean = &work->mean;
    size_t parts = mu_layout_parameter_parts(mean->layout);
    for (size_t push = 0; push < mean->count; push++)
        for (size_t part = 0; part < parts; part++)
            if (!mu_push_held_gradient(mean->pushes[push].push, part))
                return true;
    return work->stepper->settings->clip_norm > 0;
}

static mu_status allocate(step *work) {
    const mu_layout *layout = work->stepper->layout;
    const mu_training_state *before = work->before;
    size_t parts = mu_layout_parameter_parts(layout);
    MU_TRY(
        make_parts(layout, mu_layout_parts(layout), &before->weights, parts, &work->after.weights));
    for (size_t i = 0; i < mu_optimizer_moments(work->stepper->settings); i++)
        MU_TRY(make_parts(layout, parts, &before->moments[i], before->moments[i].count,
                          &work->after.moments[i]));
    return needs_whole_gradient(work) ? make_parts(layout, parts, NULL, 0, &work->gradient) : MU_OK;
}

static float *floats_of(const mu_parts *parts, size_t part) {
    return mu_blob_data(parts->blobs[part]);
}

static mu_status average_part(const step *work, size_t part, void *scratch) {
    mu_stepper *stepper = work->stepper;
    if (part >= mu_layout_parameter_parts(stepper->layout))
        return mu_mean_of_buffers(&work->mean, part, scratch,
                                  work->after.weights.blobs[part]->data);
    float *gradient = floats_of(&work->gradient, part);
    MU_TRY(mu_mean_of_parameters(&work->mean, part, scratch, gradient));
    if (stepper->settings->clip_norm > 0)
        stepper->squares[part] = stepper->kernels.updates.sum_squares(
            gradient, work->gradient.blobs[part]->size / sizeof *gradient);
    return MU_OK;
}

/* Counts from the last part, so that a run can stop short of the parameters. */
static void average_task(void *context, size_t index, uint32_t thread) {
    const step *work = context;
    thread_state *own = &work->stepper->threads[thread];
    if (!mu_failed(own->failure))
        own->failure =
            average_part(work, work->after.weights.count - 1 - index, own->scratch->data);
}

/* Averages the buffers, and the parameters if there is room for their gradient. */
static mu_status average(step *work) {
    mu_stepper *stepper = work->stepper;
    uint32_t threads = mu_pool_threads(stepper->pool);
    size_t buffers = work->after.weights.count - mu_layout_parameter_parts(stepper->layout);
    for (uint32_t i = 0; i < threads; i++)
        stepper->threads[i].failure = MU_OK;
    mu_pool_run(stepper->pool, buffers + work->gradient.count, average_task, work);
    for (uint32_t i = 0; i < threads; i++)
        MU_TRY(stepper->threads[i].failure);
    return MU_OK;
}

static double norm_of(const step *work) {
    double sum = 0;
    for (size_t part = 0; part < work->gradient.count; part++)
        sum += work->stepper->squares[part];
    return sqrt(sum);
}

static mu_stepped stepped_at(const mu_parts *before, const mu_parts *after, size_t part,
                             size_t first) {
    static const float zeros[MU_MEAN_TILE];
    return (mu_stepped){before->count ? floats_of(before, part) + first : zeros,
                        after->count ? floats_of(after, part) + first : NULL};
}

static void update_task(void *context, size_t part, uint32_t thread) {
    (void)thread;
    const step *work = context;
    const mu_stepper *stepper = work->stepper;
    mu_optimise optimise = stepper->kernels.updates.by_rule[mu_optimizer_rule(stepper->settings)];
    size_t count = mu_layout_part_bytes(stepper->layout, part) / sizeof(float);
    alignas(MU_CACHE_LINE) float tile[MU_MEAN_TILE];
    for (size_t first = 0; first < count; first += MU_MEAN_TILE) {
        mu_update update = {.count = MU_MIN(MU_MEAN_TILE, count - first)};
        if (work->gradient.count)
            update.gradient = floats_of(&work->gradient, part) + first;
        else
            update.gradient = mu_mean_of_tile(&work->mean, part, first, update.count, tile);
        update.weights = stepped_at(&work->before->weights, &work->after.weights, part, first);
        for (size_t i = 0; i < MU_MOMENTS; i++)
            update.moments[i] =
                stepped_at(&work->before->moments[i], &work->after.moments[i], part, first);
        optimise(&work->factors, &update);
    }
}

static void swap(mu_parts *a, mu_parts *b) {
    mu_parts held = *a;
    *a = *b;
    *b = held;
}

static void commit(step *work, mu_training_state *state) {
    swap(&state->weights, &work->after.weights);
    for (size_t i = 0; i < MU_MOMENTS; i++)
        swap(&state->moments[i], &work->after.moments[i]);
    state->step++;
    state->samples += MU_MIN(work->mean.samples, UINT64_MAX - state->samples);
}

mu_status mu_stepper_apply(mu_stepper *stepper, const mu_weighted_push *pushes, size_t count,
                           mu_training_state *state) {
    if (count == 0 || count > MU_MAX_STEP_PUSHES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a step takes 1 to %d pushes, not %zu",
                        MU_MAX_STEP_PUSHES, count);
    MU_SCOPED(step_clear) step work = {.stepper = stepper, .before = state};
    work.mean = (mu_mean){stepper->layout, &stepper->kernels, pushes, .count = count};
    for (size_t i = 0; i < count; i++)
        work.mean.samples += pushes[i].samples;
    MU_TRY(allocate(&work));
    MU_TRY(average(&work));
    work.factors = mu_optimizer_factors(stepper->settings, state->step, norm_of(&work));
    mu_pool_run(stepper->pool, mu_layout_parameter_parts(stepper->layout), update_task, &work);
    commit(&work, state);
    return MU_OK;
}
