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
    mu_operand operands[MU_PROJECTIONS]; /* what each multiplies; up's is mostly gate's */
    size_t rows;
    float *results; /* [down's panels, rows, MU_PANEL] */
} member;

typedef struct wave {
    const mu_waves *waves;
    const mu_expert *model; /* any of the experts, for their shape */
    const mu_product *products[MU_PROJECTIONS];
    size_t used_bytes;
    size_t count;
    member members[MU_WAVE_GROUPS];
} wave;

static bool up_needs_own_operand(const wave *self) {
    return self->products[MU_UP]->operand != self->products[MU_GATE]->operand;
}

static void pack_slice(const wave *self, const mu_product *product, const void *from, void *to,
                       size_t count) {
    mu_dtype dtype = self->waves->batch->row_dtype;
    float wide[MU_SLICE];
    if (product->operand == dtype) {
        memcpy(to, from, count * mu_dtype_lookup(dtype)->bytes);
    } else if (product->operand == MU_F32) {
        self->waves->kernels->widen[dtype](from, to, count);
    } else {
        self->waves->kernels->widen[dtype](from, wide, count);
        product->store(wide, to, count);
    }
}

static void pack_operand(const wave *self, const member *group, mu_projection projection) {
    const mu_batch *batch = self->waves->batch;
    const mu_operand *operand = &group->operands[projection];
    size_t value_bytes = mu_dtype_lookup(batch->row_dtype)->bytes;
    for (size_t row = 0; row < group->rows; row++) {
        size_t start = (size_t)batch->pair_rows[group->pairs[row]] * batch->hidden;
        for (size_t column = 0; column < batch->hidden; column += MU_SLICE)
            pack_slice(self, self->products[projection],
                       (const char *)batch->rows + (start + column) * value_bytes,
                       mu_operand_at(operand, row, column),
                       MU_MIN((size_t)MU_SLICE, batch->hidden - column));
    }
    mu_operand_finish(operand, batch->hidden);
}

static void pack_rows(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    pack_operand(self, &self->members[index], MU_GATE);
    if (up_needs_own_operand(self))
        pack_operand(self, &self->members[index], MU_UP);
}

/* A phase's tasks count through the panels of one member after another, so that a thread's range of
 * them is a few long streams of weights. */
typedef struct panel_task {
    const member *group;
    size_t panel;
} panel_task;

static size_t panels_of(const wave *self, mu_projection projection) {
    return mu_matrix_panels(&self->model->matrices[projection]);
}

/* The last is its own successor. */
static panel_task find_task(const wave *self, mu_projection projection, size_t index) {
    size_t panels = panels_of(self, projection);
    index = MU_MIN(index, self->count * panels - 1);
    return (panel_task){&self->members[index / panels], index % panels};
}

static const void *weights_of(panel_task task, mu_projection projection) {
    return mu_panel_data(&task.group->expert->matrices[projection], task.panel);
}

static void weigh_sums(const mu_batch *batch, const member *group, float *sums) {
    for (size_t row = 0; row < group->rows; row++)
        for (size_t lane = 0; lane < MU_PANEL; lane++)
            sums[row * MU_PANEL + lane] *= batch->pair_weights[group->pairs[row]];
}

static void multiply(const wave *self, panel_task task, mu_projection projection, const void *next,
                     float *sums) {
    const mu_batch *batch = self->waves->batch;
    const mu_expert *expert = task.group->expert;
    mu_product_panel(self->products[projection], &expert->matrices[projection], task.panel,
                     &task.group->operands[projection], next, sums);
    /* A projection is linear, so weighing its sums is weighing its input. */
    if (batch->pair_weights && expert->shape.weighs_input && projection != MU_DOWN)
        weigh_sums(batch, task.group, sums);
    for (size_t row = 0; expert->shape.biased && row < task.group->rows; row++)
        self->waves->kernels->add_scaled(expert->biases[projection] + task.panel * MU_PANEL, 1,
                                         sums + row * MU_PANEL, MU_PANEL);
    /* A sum is weighed as it is delivered. */
    if (batch->pair_weights && !expert->shape.weighs_input && projection == MU_DOWN &&
        !batch->weighted)
        weigh_sums(batch, task.group, sums);
}

static void multiply_gate_up(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    panel_task task = find_task(self, MU_GATE, index);
    const mu_expert_shape *shape = &task.group->expert->shape;
    const mu_operand *inner = &task.group->operands[MU_DOWN];
    size_t column = task.panel * MU_PANEL;

    alignas(MU_CACHE_LINE) float gate[MU_GROUP_ROWS * MU_PANEL];
    alignas(MU_CACHE_LINE) float up[MU_GROUP_ROWS * MU_PANEL];
    multiply(self, task, MU_GATE, weights_of(task, MU_UP), gate);
    multiply(self, task, MU_UP, weights_of(find_task(self, MU_GATE, index + 1), MU_GATE), up);
    self->waves->kernels->activate(shape->activation, gate, up, inner->rows);
    for (size_t row = 0; row < inner->rows; row++)
        self->products[MU_DOWN]->store(gate + row * MU_PANEL, mu_operand_at(inner, row, column),
                                       MU_PANEL);
    if (column + MU_PANEL >= shape->inner)
        mu_operand_finish(inner, shape->inner);
}

static float *results_at(const member *group, size_t row, size_t panel) {
    return group->results + (panel * group->rows + row) * MU_PANEL;
}

static void multiply_down(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const wave *self = context;
    panel_task task = find_task(self, MU_DOWN, index);
    multiply(self, task, MU_DOWN, weights_of(find_task(self, MU_DOWN, index + 1), MU_DOWN),
             results_at(task.group, 0, task.panel));
}

/* Delivers the columns from `first` up to `end` of one pair's result. */
static void deliver_row(const mu_waves *waves, const member *group, size_t row, size_t first,
                        size_t end) {
    const mu_batch *batch = waves->batch;
    size_t pair = group->pairs[row];
    size_t out_row = batch->weighted ? batch->pair_rows[pair] - waves->rows.first : pair;
    size_t out_bytes = mu_dtype_lookup(batch->out_dtype)->bytes;
    float weight =
        batch->weighted && !group->expert->shape.weighs_input ? batch->pair_weights[pair] : 1;
    for (size_t column = first; column < end; column += MU_PANEL) {
        const float *values = results_at(group, row, column / MU_PANEL);
        size_t count = MU_MIN((size_t)MU_PANEL, end - column);
        size_t at = out_row * batch->hidden + column;
        if (batch->weighted)
            waves->kernels->add_scaled(values, weight, waves->totals + at, count);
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
        for (size_t row = 0; row < group->rows; row++)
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
    run_tasks(self, pool, self->count * panels_of(self, MU_GATE), multiply_gate_up);
    run_tasks(self, pool, self->count * panels_of(self, MU_DOWN), multiply_down);
    run_tasks(self, copiers, mu_divide_up(self->model->shape.hidden, MU_SLICE), deliver_slice);
    self->count = 0;
    self->used_bytes = 0;
}

static size_t operand_row_bytes(const wave *self, mu_projection projection) {
    if (projection == MU_UP && !up_needs_own_operand(self))
        return 0;
    return mu_operand_row_bytes(mu_part_columns(&self->model->shape, projection),
                                mu_operand_value_bytes(self->products[projection]));
}

static size_t result_bytes(const wave *self) {
    return mu_round_up(self->model->shape.hidden, MU_PANEL) * sizeof(float);
}

/* The scratch memory that one pair takes. */
static size_t pair_bytes(const wave *self) {
    return operand_row_bytes(self, MU_GATE) + operand_row_bytes(self, MU_UP) +
           operand_row_bytes(self, MU_DOWN) + result_bytes(self);
}

static void *take_scratch(wave *self, size_t size) {
    self->used_bytes += size;
    return self->waves->scratch + self->used_bytes - size;
}

static mu_operand place_operand(wave *self, size_t rows, mu_projection projection) {
    return (mu_operand){take_scratch(self, rows * operand_row_bytes(self, projection)), rows,
                        mu_operand_value_bytes(self->products[projection])};
}

static void add_member(wave *self, const mu_expert *expert, const size_t *pairs, size_t rows) {
    if (self->count == MU_WAVE_GROUPS || self->used_bytes + rows * pair_bytes(self) > MU_WAVE_BYTES)
        flush(self);
    member *added = &self->members[self->count++];
    added->expert = expert;
    added->pairs = pairs;
    added->rows = rows;
    for (mu_projection projection = MU_GATE; projection < MU_PROJECTIONS; projection++)
        added->operands[projection] = place_operand(self, rows, projection);
    if (!up_needs_own_operand(self))
        added->operands[MU_UP] = added->operands[MU_GATE];
    added->results = take_scratch(self, rows * result_bytes(self));
}

/* A large group is cut into equal parts, so that none is too short to repay reading the weights. */
static void add_group(wave *self, const mu_pair_group *group) {
    size_t most = MU_MIN((size_t)MU_GROUP_ROWS, MU_WAVE_BYTES / pair_bytes(self));
    size_t rows = mu_divide_up(group->count, mu_divide_up(group->count, most));
    for (size_t done = 0; done < group->count; done += rows)
        add_member(self, group->expert, group->pairs + done, MU_MIN(rows, group->count - done));
}

void mu_waves_run(const mu_waves *waves, const mu_plan *plan) {
    wave self; /* the members are left unset, as clearing them would slow a tiny batch */
    self.waves = waves;
    self.model = plan->groups[0].expert;
    for (size_t i = 0; i < MU_PROJECTIONS; i++)
        self.products[i] =
            &waves->kernels->products[self.model->shape.formats[i]][waves->batch->row_dtype];
    self.count = 0;
    self.used_bytes = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        add_group(&self, &plan->groups[i]);
    flush(&self);
}
