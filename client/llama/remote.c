#include "client/llama/remote.h"

#include "base/text.h"
#include "client/handles.h"
#include "client/model.h"
#include "tensor/dtype.h"

/* From this many tokens, rows cross the network as bf16. That rounds them far less than the int8
 * that quantised experts make of them. */
enum {
    MANY_TOKENS = 32
};

struct mu_remote {
    mu_cluster *cluster;
    mu_model *model;
    uint32_t *rows, *experts;
    float *weights;
    uint16_t *halves; /* rows, and then results */
    size_t capacities[4];
};

mu_status mu_remote_open(const mu_llama_mark *mark, mu_remote **out) {
    MU_SCOPED(mu_remote_drop) mu_remote *remote = NULL;
    MU_TRY(MU_NEW(remote));
    MU_TRY(mu_connect(NULL, &remote->cluster));
    MU_TRY(mu_model_open(remote->cluster, mark->model, NULL, &remote->model));
    if (!mu_text_equal(mu_remote_manifest(remote)->fingerprint, mark->fingerprint))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the cluster's '%s' is no longer this GGUF: run 'muster llama' again",
                        mark->model);
    *out = MU_TAKE(remote);
    return MU_OK;
}

void mu_remote_close(mu_remote *remote) {
    mu_model_close(remote->model);
    mu_cluster_close(remote->cluster);
    free(remote->rows);
    free(remote->experts);
    free(remote->weights);
    free(remote->halves);
    free(remote);
}

const mu_manifest *mu_remote_manifest(const mu_remote *remote) {
    return &remote->model->routes->manifest;
}

/* The ids are a view of a longer sort, so they have gaps. */
static mu_status list_pairs(mu_remote *self, const mu_llama_layer *layer, size_t slots,
                            size_t tokens) {
    MU_TRY(MU_RESERVE(self->rows, self->capacities[0], slots * tokens));
    MU_TRY(MU_RESERVE(self->experts, self->capacities[1], slots * tokens));
    MU_TRY(MU_RESERVE(self->weights, self->capacities[2], slots * tokens));
    const struct ggml_tensor *ids = layer->ids;
    const struct ggml_tensor *weights = layer->weights;
    for (size_t token = 0, pair = 0; token < tokens; token++) {
        for (size_t slot = 0; slot < slots; slot++, pair++) {
            const void *id = (const char *)ids->data + token * ids->nb[1] + slot * ids->nb[0];
            const void *weight = weights ? (const char *)weights->data + token * weights->nb[2] +
                                               slot * weights->nb[1]
                                         : NULL;
            self->rows[pair] = (uint32_t)token;
            self->experts[pair] = *(const uint32_t *)id;
            self->weights[pair] = weight ? *(const float *)weight : 1;
        }
    }
    return MU_OK;
}

static mu_status exec_in_bf16(mu_remote *self, const mu_exec *wide, size_t hidden) {
    size_t count = wide->row_count * hidden;
    MU_TRY(MU_RESERVE(self->halves, self->capacities[3], 2 * count));
    mu_exec exec = *wide;
    exec.dtype = MU_BF16;
    exec.rows = self->halves;
    exec.output = self->halves + count;
    mu_dtype_convert(MU_F32, wide->rows, MU_BF16, self->halves, count);
    MU_TRY(mu_model_exec(self->model, &exec));
    mu_dtype_convert(MU_BF16, exec.output, MU_F32, wide->output, count);
    return MU_OK;
}

mu_status mu_remote_compute(mu_remote *remote, const mu_llama_layer *layer) {
    size_t slots = (size_t)layer->ids->ne[0];
    size_t tokens = (size_t)layer->ids->ne[1];
    if (tokens == 0)
        return MU_OK;
    MU_TRY(list_pairs(remote, layer, slots, tokens));
    mu_exec exec = {.size = sizeof exec,
                    .layer = layer->index,
                    .dtype = MU_F32,
                    .rows = layer->rows->data,
                    .row_count = tokens,
                    .pair_rows = remote->rows,
                    .pair_experts = remote->experts,
                    .weights = remote->weights,
                    .pair_count = slots * tokens,
                    .output = layer->output->data};
    return tokens < MANY_TOKENS ? mu_model_exec(remote->model, &exec)
                                : exec_in_bf16(remote, &exec, (size_t)layer->rows->ne[0]);
}
