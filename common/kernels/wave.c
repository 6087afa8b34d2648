#include "kernels/wave.h"

#include <stdalign.h>
#include <string.h>

#include "kernels/expert.h"

/* A smaller wave is packed and delivered sooner than other threads could be told about it. */
#define SHARED_COPY_BYTES (256 * MU_KIB)

/* A group, or part of a large one, with its place in the scratch memory. */
typedef struct member {
    const mu_expert *expert;
    const size_t *pairs;
    mu_operand input; /* [rows, hidden] */
    mu_operand inner; /* [rows, inner] */
    float *results;   /* [down's panels, rows, MU_PANEL] */
} member;

typedef struct wave {
    const mu_waves *waves;
    const mu_expert *model; /* any of the experts, for their shape */
    const mu_product *product;
    size_t used_bytes;
    size_t count;
    member members[MU_WAVE_GROUPS];
} wave;

static void pack_rows(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    const mu_batch *batch = self->waves->batch;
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
                self->waves->kernels->widen[batch->row_dtype](from, to, count);
        }
    }
    mu_operand_finish(&group->input, batch->hidden);
}

/* A phase's tasks count through the panels of one member after another, so that a thread's range of
 * them is a few long streams of weights. */
typedef struct panel_task {
    const member *group;
    size_t panel;
    const void *next; /* the following task's weights */
} panel_task;

static const mu_matrix *matrix_of(const mu_expert *expert, mu_projection projection) {
    return projection == MU_DOWN ? &expert->down : &expert->gate_up;
}

static panel_task find_task(const wave *self, mu_projection projection, size_t index) {
    size_t panels = mu_matrix_panels(matrix_of(self->model, projection));
    panel_task task = {.group = &self->members[index / panels], .panel = index % panels};
    if (task.panel + 1 < panels)
        task.next = mu_panel_data(matrix_of(task.group->expert, projection), task.panel + 1);
    else if (index + 1 < self->count * panels)
        task.next = matrix_of(task.group[1].expert, projection)->data;
    else
        task.next = mu_panel_data(matrix_of(task.group->expert, projection), task.panel);
    return task;
}

static void multiply_gate_up(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    panel_task task = find_task(self, MU_GATE, index);
    const mu_expert *expert = task.group->expert;
    const mu_operand *inner = &task.group->inner;
    size_t column = task.panel * MU_HALF_PANEL;
    size_t width = mu_panel_width(&expert->gate_up, task.panel) / 2;

    alignas(MU_CACHE_LINE) float sums[MU_GROUP_ROWS * MU_PANEL];
    alignas(MU_CACHE_LINE) float values[MU_GROUP_ROWS * MU_HALF_PANEL];
    mu_product_panel(self->product, &expert->gate_up, task.panel, &task.group->input, task.next,
                     sums);
    self->waves->kernels->activate[expert->shape.activation](sums, sums + width, inner->rows,
                                                             values);
    self->product->store_inner(values, inner->rows, mu_operand_at(inner, 0, column));
    if (column + width == expert->shape.inner)
        mu_operand_finish(inner, expert->shape.inner);
}

static float *results_at(const member *group, size_t row, size_t panel) {
    return group->results + (panel * group->inner.rows + row) * MU_PANEL;
}

static void multiply_down(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    panel_task task = find_task(self, MU_DOWN, index);
    mu_product_panel(self->product, &task.group->expert->down, task.panel, &task.group->inner,
                     task.next, results_at(task.group, 0, task.panel));
}

/* Delivers the columns from `first` up to `end` of one pair's result. */
static void deliver_row(const mu_waves *waves, const member *group, size_t row, size_t first,
                        size_t end) {
    const mu_batch *batch = waves->batch;
    size_t pair = group->pairs[row];
    size_t out_row = batch->weighted ? batch->pair_rows[pair] - waves->rows.first : pair;
    size_t out_bytes = mu_dtype_lookup(batch->out_dtype)->bytes;
    for (size_t column = first; column < end; column += MU_PANEL) {
        const float *values = results_at(group, row, column / MU_PANEL);
        size_t count = MU_MIN((size_t)MU_PANEL, end - column);
        size_t at = out_row * batch->hidden + column;
        if (batch->weighted)
            waves->kernels->add_scaled(values, batch->pair_weights[pair], waves->totals + at,
                                       count);
        else
            waves->kernels->narrow[batch->out_dtype](values, (char *)batch->out + at * out_bytes,
                                                     count);
    }
}

/* One task has all of a slice of the output's columns, so weighted sums need no lock, and their
 * order does not depend on the threads. */
static void deliver_slice(void *context, size_t slice, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    size_t first = slice * MU_SLICE;
    size_t end = MU_MIN(first + MU_SLICE, self->waves->batch->hidden);
    for (const member *group = self->members; group < self->members + self->count; group++)
        for (size_t row = 0; row < group->inner.rows; row++)
            deliver_row(self->waves, group, row, first, end);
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
    mu_pool *pool = self->waves->pool;
    mu_pool *copiers = self->used_bytes < SHARED_COPY_BYTES ? NULL : pool;
    run_tasks(self, copiers, self->count, pack_rows);
    run_tasks(self, pool, self->count * mu_matrix_panels(&self->model->gate_up), multiply_gate_up);
    run_tasks(self, pool, self->count * mu_matrix_panels(&self->model->down), multiply_down);
    run_tasks(self, copiers, mu_divide_up(self->model->shape.hidden, MU_SLICE), deliver_slice);
    self->count = 0;
    self->used_bytes = 0;
}

static size_t operand_bytes(const wave *self) {
    return mu_dtype_lookup(self->product->operand)->bytes;
}

static size_t result_bytes(const wave *self) {
    return mu_round_up(self->model->shape.hidden, MU_PANEL) * sizeof(float);
}

/* The scratch memory that one pair takes. */
static size_t pair_bytes(const wave *self) {
    return mu_operand_row_bytes(self->model->shape.hidden, operand_bytes(self)) +
           mu_operand_row_bytes(self->model->shape.inner, operand_bytes(self)) + result_bytes(self);
}

static void *take_scratch(wave *self, size_t size) {
    self->used_bytes += size;
    return self->waves->scratch + self->used_bytes - size;
}

static mu_operand place_operand(wave *self, size_t rows, size_t columns) {
    size_t value_bytes = operand_bytes(self);
    return (mu_operand){take_scratch(self, rows * mu_operand_row_bytes(columns, value_bytes)), rows,
                        value_bytes};
}

static void add_member(wave *self, const mu_expert *expert, const size_t *pairs, size_t rows) {
    if (self->count == MU_WAVE_GROUPS || self->used_bytes + rows * pair_bytes(self) > MU_WAVE_BYTES)
        flush(self);
    member *added = &self->members[self->count++];
    added->expert = expert;
    added->pairs = pairs;
    added->input = place_operand(self, rows, expert->shape.hidden);
    added->inner = place_operand(self, rows, expert->shape.inner);
    added->results = take_scratch(self, rows * result_bytes(self));
}

/* A large group is cut into equal parts, so that none is too short to repay reading the weights. */
static void add_group(wave *self, const mu_group *group) {
    size_t most = MU_MIN((size_t)MU_GROUP_ROWS, MU_WAVE_BYTES / pair_bytes(self));
    size_t rows = mu_divide_up(group->count, mu_divide_up(group->count, most));
    for (size_t done = 0; done < group->count; done += rows)
        add_member(self, group->expert, group->pairs + done, MU_MIN(rows, group->count - done));
}

void mu_waves_run(const mu_waves *waves, const mu_plan *plan) {
    wave self; /* the members are left unset, as clearing them would slow a tiny batch */
    self.waves = waves;
    self.model = plan->groups[0].expert;
    self.product = &waves->kernels->products[self.model->shape.dtype][waves->batch->row_dtype];
    self.count = 0;
    self.used_bytes = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        add_group(&self, &plan->groups[i]);
    flush(&self);
}
