#include "client/split.h"

#include <string.h>

#include "base/text.h"

/* What planning knows about the whole request. */
typedef struct plan {
    const mu_routes *routes;
    const mu_exec_request *request;
    mu_split *split;
    uint32_t *pair_shares;
    size_t *share_pairs;  /* how many pairs each share gets */
    uint32_t *local_rows; /* for the part in hand: each row's number there, plus one */
} plan;

static void plan_clear(plan *state) {
    free(state->pair_shares);
    free(state->share_pairs);
    free(state->local_rows);
}

static mu_status choose_shares(plan *state, size_t *part_count) {
    const uint32_t *experts = mu_blob_data(state->request->pair_experts);
    uint32_t layer = state->request->layer;
    for (size_t i = 0; i < state->split->sizes.pairs; i++) {
        if (!mu_routes_find(state->routes, layer, experts[i], &state->pair_shares[i]))
            return mu_routes_missing(state->routes, layer, experts[i]);
        *part_count += state->share_pairs[state->pair_shares[i]]++ == 0;
    }
    return MU_OK;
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

/* Lists the part's pairs and rows, and returns the number of rows. */
static size_t select_pairs(const plan *state, mu_portion *part) {
    const mu_exec_sizes *whole = &state->split->sizes;
    const uint32_t *pair_rows = mu_blob_data(state->request->pair_rows);
    memset(state->local_rows, 0, whole->rows * sizeof *state->local_rows);
    size_t pairs = 0;
    for (uint32_t i = 0; i < whole->pairs; i++) {
        if (state->pair_shares[i] == part->share) {
            part->pairs[pairs++] = i;
            state->local_rows[pair_rows[i]] = 1;
        }
    }
    uint32_t rows = 0;
    for (uint32_t row = 0; row < whole->rows; row++) {
        if (state->local_rows[row]) {
            part->rows[rows++] = row;
            state->local_rows[row] = rows;
        }
    }
    return rows;
}

static mu_status fill_arrays(const plan *state, mu_portion *part) {
    const mu_exec_request *whole = state->request;
    mu_exec_request *request = &part->request;
    size_t pairs = part->sizes.pairs;
    MU_TRY(gather(whole->rows.data, part->sizes.row_bytes, part->rows, part->sizes.rows,
                  &request->rows.data));
    MU_TRY(
        gather(whole->pair_experts, sizeof(uint32_t), part->pairs, pairs, &request->pair_experts));
    if (whole->weighted)
        MU_TRY(gather(whole->weights, sizeof(float), part->pairs, pairs, &request->weights));
    MU_TRY(mu_blob_create(pairs * sizeof(uint32_t), &request->pair_rows));
    const uint32_t *whole_rows = mu_blob_data(whole->pair_rows);
    uint32_t *rows = mu_blob_data(request->pair_rows);
    for (size_t i = 0; i < pairs; i++)
        rows[i] = state->local_rows[whole_rows[part->pairs[i]]] - 1;
    return MU_OK;
}

static mu_status plan_part(const plan *state, mu_portion *part) {
    const mu_split *split = state->split;
    size_t pairs = state->share_pairs[part->share];
    MU_TRY(MU_NEW_ARRAY(part->pairs, pairs));
    MU_TRY(MU_NEW_ARRAY(part->rows, MU_MIN(pairs, split->sizes.rows)));
    size_t rows = select_pairs(state, part);
    /* A partial sum stays f32, so that the whole is rounded once. */
    bool partial = split->weighted && (pairs < split->sizes.pairs || rows < split->sizes.rows);
    part->request = (mu_exec_request){
        .layer = state->request->layer,
        .rows = {.dtype = state->request->rows.dtype, .rank = 2, .shape = {rows, split->hidden}},
        .weighted = split->weighted,
        .output_dtype = partial ? MU_F32 : split->sizes.output_dtype,
    };
    MU_SET_TEXT(part->request.model, state->routes->model->name);
    MU_SET_TEXT(part->request.fingerprint, state->routes->manifest.fingerprint);
    MU_TRY(mu_exec_measure(&part->request, split->hidden, rows, pairs, &part->sizes));
    return fill_arrays(state, part);
}

mu_status mu_split_plan(const mu_routes *routes, const mu_exec_request *request, mu_split *out) {
    *out = (mu_split){.hidden = routes->manifest.shape.hidden, .weighted = request->weighted};
    MU_TRY(mu_exec_check(request, routes->model->name, &routes->manifest, &out->sizes));
    MU_SCOPED(plan_clear) plan state = {.routes = routes, .request = request, .split = out};
    MU_TRY(MU_NEW_ARRAY(state.pair_shares, out->sizes.pairs));
    MU_TRY(MU_NEW_ARRAY(state.share_pairs, routes->model->n_shares));
    MU_TRY(MU_NEW_ARRAY(state.local_rows, out->sizes.rows));
    size_t part_count = 0;
    MU_TRY(choose_shares(&state, &part_count));
    MU_TRY(MU_NEW_ARRAY(out->parts, part_count));
    for (uint32_t share = 0; share < routes->model->n_shares; share++) {
        if (state.share_pairs[share] == 0)
            continue;
        mu_portion *part = &out->parts[out->part_count++];
        part->share = share;
        MU_TRY(plan_part(&state, part));
    }
    return MU_OK;
}

void mu_split_clear(mu_split *split) {
    for (size_t i = 0; i < split->part_count; i++) {
        mu_portion *part = &split->parts[i];
        mu_exec_request_clear(&part->request);
        mu_blob_release(part->output);
        free(part->rows);
        free(part->pairs);
    }
    free(split->parts);
    *split = (mu_split){0};
}

mu_status mu_portion_accept(mu_portion *part, const mu_exec_tensor *output) {
    const mu_exec_sizes *asked = &part->sizes;
    if (output->dtype != asked->output_dtype ||
        mu_blob_size(output->data) != mu_exec_output_bytes(asked))
        return MU_ERROR(MU_DATA_LOSS, "it returned %zu bytes, which are not %zu rows of %s",
                        mu_blob_size(output->data), asked->output_rows,
                        mu_dtype_lookup(asked->output_dtype)->name);
    part->output = mu_blob_share(output->data);
    return MU_OK;
}

static void scatter_pairs(const mu_split *split, unsigned char *out) {
    size_t bytes = split->sizes.output_row_bytes;
    for (const mu_portion *part = split->parts; part < split->parts + split->part_count; part++)
        for (size_t i = 0; i < part->sizes.pairs; i++)
            memcpy(out + part->pairs[i] * bytes, part->output->data + i * bytes, bytes);
}

static void add_row(float *restrict sum, const float *restrict row, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += row[i];
}

static mu_status sum_rows(mu_split *split, unsigned char *out) {
    MU_SCOPED(mu_free_drop) float *sum = NULL;
    MU_TRY(MU_NEW_ARRAY(sum, split->hidden));
    const mu_dtype_info *dtype = mu_dtype_lookup(split->sizes.output_dtype);
    for (size_t row = 0; row < split->sizes.rows; row++) {
        memset(sum, 0, split->hidden * sizeof *sum);
        for (mu_portion *part = split->parts; part < split->parts + split->part_count; part++) {
            const float *partial = mu_blob_data(part->output);
            if (part->merged < part->sizes.rows && part->rows[part->merged] == row)
                add_row(sum, partial + part->merged++ * split->hidden, split->hidden);
        }
        dtype->narrow(sum, out + row * split->sizes.output_row_bytes, split->hidden);
    }
    return MU_OK;
}

mu_status mu_split_merge(mu_split *split, mu_exec_tensor *out) {
    const mu_exec_sizes *sizes = &split->sizes;
    if (split->part_count == 1 && split->parts->sizes.output_rows == sizes->output_rows) {
        *out = (mu_exec_tensor){sizes->output_dtype,
                                2,
                                {sizes->output_rows, split->hidden},
                                mu_blob_share(split->parts->output)};
        return MU_OK;
    }
    MU_TRY(mu_exec_create_output(sizes, split->hidden, out));
    if (split->weighted)
        return sum_rows(split, out->data->data);
    scatter_pairs(split, out->data->data);
    return MU_OK;
}
