#include "worker/experts/turn.h"

#include <string.h>

static size_t count_experts(const mu_batch *batch) {
    size_t count = 0;
    for (size_t i = 0; i < batch->pair_count; i++)
        count += i == 0 ||
                 batch->pair_experts[batch->order[i]] != batch->pair_experts[batch->order[i - 1]];
    return count;
}

static mu_status run_batch(mu_turn *turn, mu_compute *compute, const mu_batch *batch) {
    turn->pairs = batch->pair_count;
    turn->experts = count_experts(batch);
    return mu_compute_run(compute, batch);
}

/* Of all of the job, but with no output. */
static mu_batch batch_of(const mu_exec_job *job) {
    const mu_exec_request *query = job->query;
    return (mu_batch){
        .rows = mu_blob_data(query->rows.data),
        .row_dtype = query->rows.dtype,
        .row_count = job->sizes.rows,
        .hidden = job->hidden,
        .pair_count = job->sizes.pairs,
        .pair_rows = mu_blob_data(query->pair_rows),
        .pair_experts = (const mu_expert *const *)job->experts,
        .weighted = mu_exec_sums(query),
        .pair_weights = query->weighted ? mu_blob_data(query->weights) : NULL,
        .out_dtype = job->sizes.output_dtype,
        .order = job->order,
    };
}

static void narrow_output(const mu_exec_job *job, const float *values) {
    mu_dtype_lookup(job->sizes.output_dtype)
        ->narrow(values, job->reply.output.data->data, job->sizes.output_rows * job->hidden);
}

static mu_status run_alone(mu_turn *turn, mu_compute *compute) {
    mu_exec_job *job = turn->jobs[0];
    mu_batch batch = batch_of(job);
    if (job->done == 0 && turn->end < job->sizes.pairs && batch.weighted &&
        batch.out_dtype != MU_F32)
        MU_TRY(MU_NEW_ARRAY(job->totals, job->sizes.rows * job->hidden));
    batch.out = job->totals ? (void *)job->totals : job->reply.output.data->data;
    batch.out_dtype = job->totals ? MU_F32 : batch.out_dtype;
    batch.order += job->done;
    batch.pair_count = turn->end - job->done;
    batch.continues = job->done > 0;
    MU_TRY(run_batch(turn, compute, &batch));
    job->done = turn->end;
    if (job->totals && job->done == job->sizes.pairs)
        narrow_output(job, job->totals);
    return MU_OK;
}

/* The arrays of several jobs, end to end. */
typedef struct joint {
    char *rows;
    uint32_t *pair_rows, *indices, *order;
    const mu_expert **experts;
    float *weights, *out;
} joint;

static void joint_clear(joint *self) {
    void *arrays[] = {self->rows,    self->pair_rows, self->indices, self->order,
                      self->experts, self->weights,   self->out};
    for (size_t i = 0; i < MU_COUNT(arrays); i++)
        free(arrays[i]);
}

static mu_status allocate_joint(const mu_turn *turn, joint *out) {
    mu_exec_sizes all = {0};
    for (size_t i = 0; i < turn->count; i++) {
        all.rows += turn->jobs[i]->sizes.rows;
        all.pairs += turn->jobs[i]->sizes.pairs;
        all.output_rows += turn->jobs[i]->sizes.output_rows;
    }
    MU_TRY(MU_NEW_ARRAY(out->rows, all.rows * turn->jobs[0]->sizes.row_bytes));
    MU_TRY(MU_NEW_ARRAY(out->pair_rows, all.pairs));
    MU_TRY(MU_NEW_ARRAY(out->indices, all.pairs));
    MU_TRY(MU_NEW_ARRAY(out->experts, all.pairs));
    MU_TRY(MU_NEW_ARRAY(out->weights, all.pairs));
    return MU_NEW_ARRAY(out->out, all.output_rows * turn->jobs[0]->hidden);
}

static void append_job(const mu_exec_job *job, joint *arrays, mu_batch *batch) {
    const mu_batch own = batch_of(job);
    const uint32_t *indices = mu_blob_data(job->query->pair_experts);
    if (own.rows) /* empty arrays are NULL */
        memcpy(arrays->rows + batch->row_count * job->sizes.row_bytes, own.rows,
               own.row_count * job->sizes.row_bytes);
    for (size_t i = 0, pair = batch->pair_count; own.pair_rows && indices && i < own.pair_count;
         i++, pair++) {
        arrays->pair_rows[pair] = own.pair_rows[i] + (uint32_t)batch->row_count;
        arrays->indices[pair] = indices[i];
        arrays->experts[pair] = own.pair_experts[i];
        arrays->weights[pair] = own.pair_weights ? own.pair_weights[i] : 1;
    }
    batch->row_count += own.row_count;
    batch->pair_count += own.pair_count;
}

static mu_status run_together(mu_turn *turn, mu_compute *compute) {
    const mu_exec_job *first = turn->jobs[0];
    MU_SCOPED(joint_clear) joint arrays = {0};
    MU_TRY(allocate_joint(turn, &arrays));
    mu_batch batch = {
        .rows = arrays.rows,
        .row_dtype = first->query->rows.dtype,
        .hidden = first->hidden,
        .pair_rows = arrays.pair_rows,
        .pair_experts = arrays.experts,
        .weighted = mu_exec_sums(first->query),
        .pair_weights = first->query->weighted ? arrays.weights : NULL,
        .out = arrays.out,
        .out_dtype = MU_F32,
    };
    for (size_t i = 0; i < turn->count; i++)
        append_job(turn->jobs[i], &arrays, &batch);
    MU_TRY(mu_sort_pairs(arrays.indices, batch.pair_count, first->layer_experts, &arrays.order));
    batch.order = arrays.order;
    MU_TRY(run_batch(turn, compute, &batch));
    const float *out = arrays.out;
    for (size_t i = 0; i < turn->count; i++) {
        mu_exec_job *job = turn->jobs[i];
        narrow_output(job, out);
        out += job->sizes.output_rows * job->hidden;
        job->done = job->sizes.pairs;
    }
    return MU_OK;
}

mu_status mu_turn_run(mu_turn *turn, mu_compute *compute) {
    mu_time started = mu_now();
    for (size_t i = 0; i < turn->count; i++) {
        mu_exec_job *job = turn->jobs[i];
        if (!job->reply.output.data)
            MU_TRY(mu_exec_create_output(&job->sizes, job->hidden, &job->reply.output));
    }
    MU_TRY(turn->count == 1 ? run_alone(turn, compute) : run_together(turn, compute));
    turn->took = mu_now() - started;
    return MU_OK;
}
