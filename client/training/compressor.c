#include "client/training/compressor.h"

#include <math.h>

#include "client/training/selection.h"
#include "tensor/finite.h"

struct mu_compressor_scratch {
    float owed[MU_PART_VALUES];
    float coded[2 * MU_PART_VALUES]; /* top-k at its largest, or a part that has been decoded */
    mu_selection selection;
};

void mu_compressor_clear(mu_compressor *compressor) {
    free(MU_TAKE(compressor->residual));
    free(MU_TAKE(compressor->scratch));
}

/* Puts a part of the push, with its residual, in `owed`. Returns the number of values. */
static size_t gather(mu_compressor *self, const mu_raw_push *raw, size_t part) {
    float *owed = self->scratch->owed;
    size_t count = mu_layout_part_bytes(raw->layout, part) / sizeof *owed;
    mu_raw_push_pack(raw, part, owed);
    if (self->feedback) {
        const float *residual = self->residual + part * MU_PART_VALUES;
        for (size_t i = 0; i < count; i++)
            owed[i] += residual[i];
    }
    return count;
}

static mu_cut find_cut(mu_compressor *self, const mu_raw_push *raw) {
    mu_selection *selection = &self->scratch->selection;
    mu_cut cut;
    mu_selection_begin(selection,
                       (uint64_t)ceil(self->topk_ratio * (double)raw->layout->parameters));
    do {
        for (size_t part = 0; part < mu_layout_parameter_parts(raw->layout); part++)
            mu_selection_count(selection, self->scratch->owed, gather(self, raw, part));
    } while (!mu_selection_end_pass(selection, &cut));
    return cut;
}

static mu_status encode_parts(mu_compressor *self, const mu_raw_push *raw, mu_cut cut,
                              mu_parts *out) {
    struct mu_compressor_scratch *scratch = self->scratch;
    size_t parts = mu_layout_parameter_parts(raw->layout);
    MU_TRY(MU_NEW_ARRAY(out->blobs, parts));
    for (; out->count < parts; out->count++) {
        size_t count = gather(self, raw, out->count);
        if (mu_find_nonfinite(MU_F32, scratch->owed, count) < count) {
            mu_parts_clear(out);
            break;
        }
        size_t size =
            mu_gradient_encode(self->compression, scratch->owed, count, &cut, scratch->coded);
        MU_TRY(mu_blob_copy(scratch->coded, size, &out->blobs[out->count]));
    }
    return MU_OK;
}

mu_status mu_compressor_encode(mu_compressor *compressor, const mu_raw_push *raw, mu_parts *out) {
    if (compressor->compression == MU_COMPRESS_NONE || raw->layout->parameters == 0)
        return MU_OK;
    if (!compressor->scratch)
        MU_TRY(MU_NEW(compressor->scratch));
    if (compressor->feedback && !compressor->residual)
        MU_TRY(MU_NEW_ARRAY(compressor->residual, raw->layout->parameters));
    bool sparse = compressor->compression == MU_COMPRESS_TOPK;
    return encode_parts(compressor, raw, sparse ? find_cut(compressor, raw) : (mu_cut){0}, out);
}

mu_status mu_compressor_commit(mu_compressor *compressor, const mu_raw_push *raw,
                               const mu_parts *sent) {
    struct mu_compressor_scratch *scratch = compressor->scratch;
    for (size_t part = 0; compressor->feedback && part < sent->count; part++) {
        size_t count = gather(compressor, raw, part);
        const mu_blob *blob = sent->blobs[part];
        mu_gradient gradient;
        MU_TRY(mu_gradient_open(compressor->compression, blob->data, blob->size, count, &gradient));
        mu_gradient_decode(&gradient, 0, count, scratch->coded);
        float *residual = compressor->residual + part * MU_PART_VALUES;
        for (size_t i = 0; i < count; i++)
            residual[i] = scratch->owed[i] - scratch->coded[i];
    }
    return MU_OK;
}
