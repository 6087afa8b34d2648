#include "client/exec_rules.h"

#include <inttypes.h>

#include "base/text.h"

#define DEFAULT_TIMEOUT (60 * MU_SECOND)

static mu_status check_dtype(const char *what, mu_dtype dtype) {
    if (!mu_dtype_is_for_experts(dtype))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the type of the %s is %d, not f32, f16 or bf16", what,
                        (int)dtype);
    return MU_OK;
}

static mu_status check_limit(const char *what, uint64_t rows, size_t row_bytes) {
    if (rows > MU_MAX_EXEC_BYTES / row_bytes)
        return MU_ERROR(
            MU_RESOURCE_EXHAUSTED, "the %s of an Exec may take %s, which is %zu rows, not %" PRIu64,
            what, mu_format_bytes(MU_MAX_EXEC_BYTES).text, MU_MAX_EXEC_BYTES / row_bytes, rows);
    return MU_OK;
}

mu_status mu_exec_measure(const mu_exec_request *request, uint32_t hidden, uint64_t rows,
                          size_t pairs, mu_exec_sizes *out) {
    mu_dtype output_dtype = request->output_dtype ? request->output_dtype : request->rows.dtype;
    MU_TRY(check_dtype("rows", request->rows.dtype));
    MU_TRY(check_dtype("output", output_dtype));
    if (pairs > MU_MAX_EXEC_PAIRS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "an Exec may have %zu pairs, not %zu",
                        MU_MAX_EXEC_PAIRS, pairs);
    *out = (mu_exec_sizes){
        .rows = rows,
        .pairs = pairs,
        .row_bytes = hidden * mu_dtype_lookup(request->rows.dtype)->bytes,
        .output_dtype = output_dtype,
        .output_rows = mu_exec_sums(request) ? rows : pairs,
        .output_row_bytes = hidden * mu_dtype_lookup(output_dtype)->bytes,
    };
    MU_TRY(check_limit("input", rows, out->row_bytes));
    if (request->weighted && request->ordered)
        MU_TRY(check_limit("ordered results", pairs, hidden * sizeof(float)));
    return check_limit("output", out->output_rows,
                       request->weighted ? hidden * sizeof(float) : out->output_row_bytes);
}

mu_status mu_layer_check(const mu_manifest *manifest, uint32_t layer) {
    if (layer >= manifest->layers)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there is no layer %u: the model has layers 0 to %u",
                        layer, manifest->layers - 1);
    if (!manifest->sparse[layer])
        return MU_ERROR(MU_INVALID_ARGUMENT, "layer %u is dense: it has no experts", layer);
    return MU_OK;
}

static mu_status no_such_expert(const mu_manifest *manifest, uint32_t layer, uint32_t expert) {
    return MU_ERROR(MU_INVALID_ARGUMENT, "layer %u has no expert %u: it has experts 0 to %u", layer,
                    expert, manifest->experts - 1);
}

mu_status mu_expert_check(const mu_manifest *manifest, uint32_t layer, uint32_t expert) {
    MU_TRY(mu_layer_check(manifest, layer));
    return expert < manifest->experts ? MU_OK : no_such_expert(manifest, layer, expert);
}

static mu_status count_pairs(const mu_exec_request *request, size_t *out) {
    size_t rows = mu_blob_size(request->pair_rows);
    size_t experts = mu_blob_size(request->pair_experts);
    size_t weights = mu_blob_size(request->weights);
    *out = rows / sizeof(uint32_t);
    if (rows != experts || rows % sizeof(uint32_t) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the pairs have %zu rows but %zu experts", *out,
                        experts / sizeof(uint32_t));
    if (request->weighted && weights != *out * sizeof(float))
        return MU_ERROR(MU_INVALID_ARGUMENT, "there are %zu pairs but %zu weights", *out,
                        weights / sizeof(float));
    return MU_OK;
}

static mu_status check_pairs(const mu_exec_request *request, const mu_manifest *manifest,
                             const mu_exec_sizes *sizes) {
    const uint32_t *rows = mu_blob_data(request->pair_rows);
    const uint32_t *experts = mu_blob_data(request->pair_experts);
    for (size_t i = 0; i < sizes->pairs; i++) {
        if (rows[i] >= sizes->rows)
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "pair %zu names row %u, which is out of range: there are %zu rows", i,
                            rows[i], sizes->rows);
        if (experts[i] >= manifest->experts)
            return no_such_expert(manifest, request->layer, experts[i]);
    }
    return MU_OK;
}

mu_status mu_exec_check(const mu_exec_request *request, const char *name,
                        const mu_manifest *manifest, mu_exec_sizes *out) {
    const mu_exec_tensor *rows = &request->rows;
    uint32_t hidden = manifest->shape.hidden;
    if (*request->fingerprint && !mu_text_equal(request->fingerprint, manifest->fingerprint))
        return MU_ERROR(MU_FAILED_PRECONDITION, "the model '%s' is now the checkpoint %s, not %s",
                        name, manifest->fingerprint, request->fingerprint);
    MU_TRY(mu_layer_check(manifest, request->layer));
    if (rows->rank != 2)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the rows need the shape [rows, %u], not %zu dimensions", hidden,
                        rows->rank);
    if (rows->shape[1] != hidden)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the rows have %" PRIu64 " values each, but the model's hidden size is %u",
                        rows->shape[1], hidden);
    size_t pairs = 0;
    MU_TRY(count_pairs(request, &pairs));
    MU_TRY(mu_exec_measure(request, hidden, rows->shape[0], pairs, out));
    if (mu_blob_size(rows->data) != out->rows * out->row_bytes)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the rows' shape, [%zu, %u] of %s, needs %zu bytes, but %zu were sent",
                        out->rows, hidden, mu_dtype_lookup(rows->dtype)->name,
                        out->rows * out->row_bytes, mu_blob_size(rows->data));
    return check_pairs(request, manifest, out);
}

mu_status mu_exec_create_output(const mu_exec_sizes *sizes, uint32_t hidden, mu_exec_tensor *out) {
    *out = (mu_exec_tensor){
        .dtype = sizes->output_dtype, .rank = 2, .shape = {sizes->output_rows, hidden}};
    return mu_blob_create(mu_exec_output_bytes(sizes), &out->data);
}

mu_time mu_exec_deadline(const mu_exec_request *request, mu_time call_deadline) {
    if (request->timeout_ms)
        return MU_MIN(mu_now() + request->timeout_ms * MU_MILLISECOND, call_deadline);
    return call_deadline == MU_NEVER ? mu_now() + DEFAULT_TIMEOUT : call_deadline;
}
