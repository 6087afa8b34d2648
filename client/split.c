#include "client/split.h"

#include <string.h>

#include "base/text.h"

mu_status mu_split_begin(const mu_routes *routes, const mu_exec_request *request, mu_split *out) {
    *out = (mu_split){.hidden = routes->manifest.shape.hidden,
                      .by_pair = mu_exec_sums(request) && request->ordered && !routes->relayed};
    MU_TRY(mu_exec_check(request, routes->model->name, &routes->manifest, &out->sizes));
    out->request = mu_exec_request_share(request);
    MU_SET_TEXT(out->request.model, routes->model->name);
    MU_SET_TEXT(out->request.fingerprint, routes->manifest.fingerprint);
    return MU_OK;
}

void mu_split_clear(mu_split *split) {
    mu_exec_request_clear(&split->request);
}

void mu_portion_clear(mu_portion *portion) {
    mu_exec_request_clear(&portion->request);
    mu_blob_release(portion->output);
    free(portion->rows);
    free(portion->pairs);
    *portion = (mu_portion){0};
}

/* The `count` items of `whole` at `places`. All of them, in order, is the blob itself. */
static mu_status gather(mu_blob *whole, size_t item_bytes, const uint32_t *places, size_t count,
                        mu_blob **out) {
    if (count * item_bytes == whole->size) {
        *out = mu_blob_share(whole);
        return MU_OK;
    }
    MU_TRY(mu_blob_create(count * item_bytes, out));
    for (size_t i = 0; i < count; i++)
        memcpy((*out)->data + i * item_bytes, whole->data + places[i] * item_bytes, item_bytes);
    return MU_OK;
}

/* Lists the portion's rows, and numbers its pairs' rows by that list. */
static mu_status select_rows(const mu_split *split, mu_portion *portion, uint32_t *count) {
    const uint32_t *whole_rows = mu_blob_data(split->request.pair_rows);
    MU_SCOPED(mu_free_drop) uint32_t *numbers = NULL;
    MU_TRY(MU_NEW_ARRAY(numbers, split->sizes.rows));
    MU_TRY(MU_NEW_ARRAY(portion->rows, MU_MIN(portion->pair_count, split->sizes.rows)));
    MU_TRY(mu_blob_create(portion->pair_count * sizeof(uint32_t), &portion->request.pair_rows));
    for (size_t i = 0; i < portion->pair_count; i++)
        numbers[whole_rows[portion->pairs[i]]] = 1;
    for (uint32_t row = 0; row < split->sizes.rows; row++) {
        if (numbers[row]) {
            portion->rows[*count] = row;
            numbers[row] = (*count)++;
        }
    }
    uint32_t *pair_rows = mu_blob_data(portion->request.pair_rows);
    for (size_t i = 0; i < portion->pair_count; i++)
        pair_rows[i] = numbers[whole_rows[portion->pairs[i]]];
    return MU_OK;
}

mu_status mu_split_cut(const mu_split *split, mu_portion *portion) {
    const mu_exec_request *whole = &split->request;
    mu_exec_request *request = &portion->request;
    size_t pairs = portion->pair_count;
    uint32_t rows = 0;
    *request = *whole;
    request->rows.data = request->pair_rows = request->pair_experts = request->weights = NULL;
    MU_TRY(select_rows(split, portion, &rows));
    request->rows.shape[0] = rows;
    request->per_pair |= split->by_pair;
    /* What is still to be added stays f32, so that the whole is rounded once. */
    bool partial = split->by_pair || pairs < split->sizes.pairs || rows < split->sizes.rows;
    request->output_dtype = mu_exec_sums(whole) && partial ? MU_F32 : split->sizes.output_dtype;
    MU_TRY(mu_exec_measure(request, split->hidden, rows, pairs, &portion->sizes));
    MU_TRY(
        gather(whole->rows.data, split->sizes.row_bytes, portion->rows, rows, &request->rows.data));
    MU_TRY(gather(whole->pair_experts, sizeof(uint32_t), portion->pairs, pairs,
                  &request->pair_experts));
    if (whole->weighted)
        MU_TRY(gather(whole->weights, sizeof(float), portion->pairs, pairs, &request->weights));
    return MU_OK;
}

mu_status mu_portion_accept(mu_portion *portion, const mu_exec_tensor *output) {
    const mu_exec_sizes *asked = &portion->sizes;
    if (output->dtype != asked->output_dtype ||
        mu_blob_size(output->data) != mu_exec_output_bytes(asked))
        return MU_ERROR(MU_DATA_LOSS, "it returned %zu bytes, which are not %zu rows of %s",
                        mu_blob_size(output->data), asked->output_rows,
                        mu_dtype_lookup(asked->output_dtype)->name);
    portion->output = mu_blob_share(output->data);
    return MU_OK;
}

static void scatter_pairs(const mu_split *split, const mu_portion *portion, unsigned char *out) {
    size_t bytes = split->sizes.output_row_bytes;
    for (size_t i = 0; i < portion->pair_count; i++)
        memcpy(out + portion->pairs[i] * bytes, portion->output->data + i * bytes, bytes);
}

static void add_row(float *restrict sum, const float *restrict row, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += row[i];
}

static mu_status sum_portions(const mu_split *split, mu_portion *const *portions, size_t count,
                              unsigned char *out) {
    MU_SCOPED(mu_free_drop) float *sum = NULL;
    MU_TRY(MU_NEW_ARRAY(sum, split->hidden));
    const mu_dtype_info *dtype = mu_dtype_lookup(split->sizes.output_dtype);
    for (size_t row = 0; row < split->sizes.rows; row++) {
        memset(sum, 0, split->hidden * sizeof *sum);
        for (size_t i = 0; i < count; i++) {
            mu_portion *portion = portions[i];
            const float *partial = mu_blob_data(portion->output);
            if (portion->merged < portion->sizes.rows && portion->rows[portion->merged] == row)
                add_row(sum, partial + portion->merged++ * split->hidden, split->hidden);
        }
        dtype->narrow(sum, out + row * split->sizes.output_row_bytes, split->hidden);
    }
    return MU_OK;
}

static mu_status sum_pairs(const mu_split *split, mu_portion *const *portions, size_t count,
                           unsigned char *out) {
    const uint32_t *pair_rows = mu_blob_data(split->request.pair_rows);
    MU_SCOPED(mu_free_drop) const float **results = NULL;
    MU_SCOPED(mu_free_drop) float *sums = NULL;
    MU_TRY(MU_NEW_ARRAY(results, split->sizes.pairs));
    MU_TRY(MU_NEW_ARRAY(sums, split->sizes.rows * split->hidden));
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < portions[i]->pair_count; j++)
            results[portions[i]->pairs[j]] =
                (const float *)mu_blob_data(portions[i]->output) + j * split->hidden;
    for (size_t pair = 0; pair < split->sizes.pairs; pair++)
        add_row(sums + (size_t)pair_rows[pair] * split->hidden, results[pair], split->hidden);
    mu_dtype_lookup(split->sizes.output_dtype)
        ->narrow(sums, out, split->sizes.rows * split->hidden);
    return MU_OK;
}

mu_status mu_split_merge(const mu_split *split, mu_portion *const *portions, size_t count,
                         mu_exec_tensor *out) {
    const mu_exec_sizes *sizes = &split->sizes;
    if (count == 1 && !split->by_pair && portions[0]->sizes.output_rows == sizes->output_rows) {
        *out = (mu_exec_tensor){sizes->output_dtype,
                                2,
                                {sizes->output_rows, split->hidden},
                                mu_blob_share(portions[0]->output)};
        return MU_OK;
    }
    MU_TRY(mu_exec_create_output(sizes, split->hidden, out));
    if (mu_exec_sums(&split->request))
        return (split->by_pair ? sum_pairs : sum_portions)(split, portions, count, out->data->data);
    for (size_t i = 0; i < count; i++)
        scatter_pairs(split, portions[i], out->data->data);
    return MU_OK;
}
