#include "coordinator/training/mean.h"

static void add_sparse(const mu_gradient *gradient, float share, size_t first, size_t count,
                       float *sums) {
    const float *values = gradient->values;
    for (size_t i = mu_gradient_kept_before(gradient, first);
         i < gradient->kept && gradient->indices[i] < first + count; i++)
        sums[gradient->indices[i] - first] += values[i] * share;
}

static const float *widen(const mu_kernels *kernels, const mu_gradient *gradient, size_t first,
                          size_t count, float *scratch) {
    if (gradient->dtype == MU_F32)
        return (const float *)gradient->values + first;
    if (gradient->scales)
        mu_gradient_decode(gradient, first, count, scratch);
    else
        kernels->widen[gradient->dtype]((const uint16_t *)gradient->values + first, scratch, count);
    return scratch;
}

static void add_tile(const mu_mean *mean, size_t push, const mu_gradient *gradient, size_t first,
                     size_t count, float *sums) {
    float share = (float)mu_mean_share(mean, push);
    if (gradient->compression == MU_COMPRESS_TOPK) {
        add_sparse(gradient, share, first, count, sums);
        return;
    }
    alignas(MU_CACHE_LINE) float scratch[MU_MEAN_TILE];
    const float *values = widen(mean->kernels, gradient, first, count, scratch);
    mean->kernels->updates.add_share(values, share, sums, count);
}

const float *mu_mean_of_tile(const mu_mean *mean, size_t part, size_t first, size_t count,
                             float *scratch) {
    const mu_gradient *only = mu_push_held_gradient(mean->pushes[0].push, part);
    if (mean->count == 1 && only->compression != MU_COMPRESS_TOPK)
        return widen(mean->kernels, only, first, count, scratch);
    memset(scratch, 0, count * sizeof *scratch);
    for (size_t i = 0; i < mean->count; i++)
        add_tile(mean, i, mu_push_held_gradient(mean->pushes[i].push, part), first, count, scratch);
    return scratch;
}

mu_status mu_mean_of_parameters(const mu_mean *mean, size_t part, void *scratch, float *out) {
    memset(out, 0, mu_layout_part_bytes(mean->layout, part));
    for (size_t i = 0; i < mean->count; i++) {
        mu_gradient gradient;
        MU_TRY(mu_push_read_gradient(mean->pushes[i].push, part, scratch, &gradient));
        for (size_t first = 0; first < gradient.count; first += MU_MEAN_TILE)
            add_tile(mean, i, &gradient, first, MU_MIN(MU_MEAN_TILE, gradient.count - first),
                     out + first);
    }
    return MU_OK;
}
