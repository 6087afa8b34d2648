#include "kernels/wave.h"

#include <stdalign.h>
#include <string.h>

#include "kernels/expert.h"

/* Fewer rows than this are packed sooner than other threads could be told about them. */
#define SHARED_PACKING_BYTES (128 * MU_KIB)

/* A group, or part of a large one, with its place in the scratch memory. */
typedef struct member {
    const mu_expert *expert;
    const size_t *pairs;
    mu_operand input; /* [rows, hidden] */
    mu_operand inner; /* [rows, inner] */
} member;

typedef struct wave {
    const mu_job *job;
    const mu_expert *model; /* any of the experts, for their shape */
    const mu_product *product;
    size_t used_bytes;
    size_t count;
    member members[MU_WAVE_GROUPS];
} wave;

static void pack_rows(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    const mu_batch *batch = self->job->batch;
    const member *group = &self->members[index];
    size_t value_bytes = mu_dtype_lookup(batch->row_dtype)->bytes;
    for (size_t row = 0; row < group->input.rows; row++) {
        size_t start = (size_t)batch->pair_rows[group->pairs[row]] * batch->hidden;
        for (size_t column = 0; column < batch->hidden; column += MU_SLICE) {
            const void *from = (const char *)batch->rows + (start + column) * value_bytes;
            void *to = mu_operand_at(&group->input, row, column);
            size_t count = MU_MIN((size_t)MU_SLICE, batch->hidden - column);
            if (self->product->operand == batch->row_dtype)
                memcpy(to, from, count * value_bytes);
            else
                self->job->kernels->widen[batch->row_dtype](from, to, count);
        }
    }
    mu_operand_finish(&group->input, batch->hidden);
}

/* A task is one panel of one group. */
static void gate_up_task(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    size_t panels = mu_matrix_panels(&self->model->gate_up);
    size_t panel = index % panels;
    size_t after = MU_MIN(index + 1, self->count * panels - 1);
    const member *group = &self->members[index / panels];
    const mu_expert *expert = group->expert;
    const void *next =
        mu_panel_data(&self->members[after / panels].expert->gate_up, after % panels);

    alignas(MU_CACHE_LINE) float sums[MU_GROUP_ROWS * MU_PANEL];
    alignas(MU_CACHE_LINE) float inner[MU_GROUP_ROWS * MU_HALF_PANEL];
    mu_product_panel(self->product, &expert->gate_up, panel, &group->input, next, sums);
    self->job->kernels->activate[expert->shape.activation](
        sums, sums + mu_panel_width(&expert->gate_up, panel) / 2, group->inner.rows, inner);
    self->product->store_inner(inner, group->inner.rows,
                               mu_operand_at(&group->inner, 0, panel * MU_HALF_PANEL));
    if (panel == panels - 1)
        mu_operand_finish(&group->inner, expert->shape.inner);
}

static void deliver(const mu_job *job, size_t pair, size_t column, const float *values,
                    size_t count) {
    const mu_batch *batch = job->batch;
    if (batch->weighted) {
        size_t at = (batch->pair_rows[pair] - job->rows.first) * batch->hidden + column;
        job->kernels->add_scaled(values, batch->pair_weights[pair], job->totals + at, count);
    } else {
        size_t at = (pair * batch->hidden + column) * mu_dtype_lookup(batch->out_dtype)->bytes;
        job->kernels->narrow[batch->out_dtype](values, (char *)batch->out + at, count);
    }
}

/* A task is one panel of every group. It alone adds to those columns of the output, so sums need no
 * lock, and their order does not depend on the threads. */
static void down_task(void *context, size_t panel, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    size_t width = mu_panel_width(&self->model->down, panel);
    size_t after = MU_MIN(panel + 1, mu_matrix_panels(&self->model->down) - 1);
    alignas(MU_CACHE_LINE) float sums[MU_GROUP_ROWS * MU_PANEL];
    for (size_t i = 0; i < self->count; i++) {
        const member *group = &self->members[i];
        const void *next = i + 1 < self->count
                               ? mu_panel_data(&group[1].expert->down, panel)
                               : mu_panel_data(&self->members[0].expert->down, after);
        mu_product_panel(self->product, &group->expert->down, panel, &group->inner, next, sums);
        for (size_t row = 0; row < group->inner.rows; row++)
            deliver(self->job, group->pairs[row], panel * MU_PANEL, &sums[row * MU_PANEL], width);
    }
}

static void run_tasks(wave *self, mu_pool *pool, size_t count, mu_pool_task task) {
    if (pool)
        mu_pool_run_ranges(pool, count, task, self);
    else
        for (size_t i = 0; i < count; i++)
            task(self, i, 0);
}

/* Computes the members, and leaves the wave empty. */
static void flush(wave *self) {
    mu_pool *pool = self->job->pool;
    run_tasks(self, self->used_bytes < SHARED_PACKING_BYTES ? NULL : pool, self->count, pack_rows);
    run_tasks(self, pool, self->count * mu_matrix_panels(&self->model->gate_up), gate_up_task);
    run_tasks(self, pool, mu_matrix_panels(&self->model->down), down_task);
    self->count = 0;
    self->used_bytes = 0;
}

static size_t operand_bytes(const wave *self) {
    return mu_dtype_lookup(self->product->operand)->bytes;
}

/* The scratch memory that one pair takes. */
static size_t pair_bytes(const wave *self) {
    return mu_operand_row_bytes(self->model->shape.hidden, operand_bytes(self)) +
           mu_operand_row_bytes(self->model->shape.inner, operand_bytes(self));
}

static mu_operand place_operand(wave *self, size_t rows, size_t columns) {
    mu_operand operand = {self->job->scratch + self->used_bytes, rows, operand_bytes(self)};
    self->used_bytes += rows * mu_operand_row_bytes(columns, operand.value_bytes);
    return operand;
}

static void add_member(wave *self, const mu_expert *expert, const size_t *pairs, size_t rows) {
    if (self->count == MU_WAVE_GROUPS || self->used_bytes + rows * pair_bytes(self) > MU_WAVE_BYTES)
        flush(self);
    member *added = &self->members[self->count++];
    added->expert = expert;
    added->pairs = pairs;
    added->input = place_operand(self, rows, expert->shape.hidden);
    added->inner = place_operand(self, rows, expert->shape.inner);
}

/* A large group is cut into equal parts, so that none is too short to repay reading the weights. */
static void add_group(wave *self, const mu_group *group) {
    size_t most = MU_MIN((size_t)MU_GROUP_ROWS, MU_WAVE_BYTES / pair_bytes(self));
    size_t rows = mu_divide_up(group->count, mu_divide_up(group->count, most));
    for (size_t done = 0; done < group->count; done += rows)
        add_member(self, group->expert, group->pairs + done, MU_MIN(rows, group->count - done));
}

void mu_waves_run(const mu_job *job, const mu_plan *plan) {
    wave self; /* the members are left unset, as clearing them would slow a tiny batch */
    self.job = job;
    self.model = plan->groups[0].expert;
    self.product = &job->kernels->products[self.model->shape.dtype][job->batch->row_dtype];
    self.count = 0;
    self.used_bytes = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        add_group(&self, &plan->groups[i]);
    flush(&self);
}
