/* The kernels of update.h. Each set defines VECTOR_BYTES and VECTOR_SQRT, and includes this. Lanes
 * are independent and the build fuses no multiply with an add, so the width cannot change a bit. */
#include <float.h>
#include <string.h>

#include "kernels/kernels.h"
#include "kernels/unroll.h"

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t mask __attribute__((vector_size(VECTOR_BYTES)));

enum {
    LANES = VECTOR_BYTES / sizeof(float),
    SQUARE_SUMS = 16, /* side by side, in every set */
};

/* `lanes` is LANES or 1. */
MU_TEMPLATE vector load(const float *values, size_t lanes) {
    vector whole = {*values};
    if (lanes == LANES)
        memcpy(&whole, values, sizeof whole);
    return whole;
}

MU_TEMPLATE void store(vector whole, float *values, size_t lanes) {
    if (lanes == LANES)
        memcpy(values, &whole, sizeof whole);
    else
        *values = whole[0];
}

/* A moment whose gradient stays zero would decay to a subnormal value and stick there, and many
 * CPUs take a hundred times as long over those. */
MU_TEMPLATE vector flush(vector values) {
    vector magnitudes = (vector)((mask)values & INT32_MAX);
    return (vector)((mask)values & ~(magnitudes < FLT_MIN));
}

/* Adding zero turns -0 into 0, as a sum that starts from zero would have. */
MU_TEMPLATE vector load_gradient(const mu_factors *by, const mu_update *on, size_t at,
                                 size_t lanes) {
    return load(on->gradient + at, lanes) * by->scale + 0.0F;
}

MU_TEMPLATE void step_adamw(const mu_factors *by, const mu_update *on, size_t at, size_t lanes) {
    vector gradient = load_gradient(by, on, at, lanes);
    vector mean = load(on->moments[0].from + at, lanes) * by->keep[0] + gradient * by->take[0];
    vector square =
        load(on->moments[1].from + at, lanes) * by->keep[1] + gradient * gradient * by->take[1];
    vector direction = mean / (VECTOR_SQRT(square) * by->unbias + by->epsilon);
    vector weight = load(on->weights.from + at, lanes) * by->decay - direction * by->rate;
    store(flush(mean), on->moments[0].to + at, lanes);
    store(flush(square), on->moments[1].to + at, lanes);
    store(weight, on->weights.to + at, lanes);
}

MU_TEMPLATE void step_nesterov(const mu_factors *by, const mu_update *on, size_t at, size_t lanes) {
    vector weight = load(on->weights.from + at, lanes);
    vector gradient = load_gradient(by, on, at, lanes) + weight * by->decay;
    vector velocity = load(on->moments[0].from + at, lanes) * by->keep[0] + gradient;
    store(flush(velocity), on->moments[0].to + at, lanes);
    store(weight - (gradient + velocity * by->keep[0]) * by->rate, on->weights.to + at, lanes);
}

MU_TEMPLATE void step_sgd(const mu_factors *by, const mu_update *on, size_t at, size_t lanes) {
    vector weight = load(on->weights.from + at, lanes);
    vector gradient = load_gradient(by, on, at, lanes) + weight * by->decay;
    store(weight - gradient * by->rate, on->weights.to + at, lanes);
}

/* The arguments are copies, which no store can alias, so they stay in registers. */
MU_TEMPLATE void sweep(void (*step)(const mu_factors *, const mu_update *, size_t, size_t),
                       mu_factors factors, mu_update update) {
    size_t at = 0;
    for (; at + LANES <= update.count; at += LANES)
        step(&factors, &update, at, LANES);
    for (; at < update.count; at++)
        step(&factors, &update, at, 1);
}

static void adamw(const mu_factors *factors, const mu_update *update) {
    sweep(step_adamw, *factors, *update);
}

static void nesterov(const mu_factors *factors, const mu_update *update) {
    sweep(step_nesterov, *factors, *update);
}

static void sgd(const mu_factors *factors, const mu_update *update) {
    sweep(step_sgd, *factors, *update);
}

static void add_share(const float *values, float share, float *sums, size_t count) {
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store(load(sums + at, LANES) + load(values + at, LANES) * share, sums + at, LANES);
    for (; at < count; at++)
        sums[at] += values[at] * share;
}

static double sum_squares(const float *values, size_t count) {
    double sums[SQUARE_SUMS] = {0};
    size_t at = 0;
    for (; at + SQUARE_SUMS <= count; at += SQUARE_SUMS) {
        MU_UNROLL
        for (size_t i = 0; i < SQUARE_SUMS; i++)
            sums[i] += (double)values[at + i] * values[at + i];
    }
    double total = 0;
    for (size_t i = 0; i < SQUARE_SUMS; i++)
        total += sums[i];
    for (; at < count; at++)
        total += (double)values[at] * values[at];
    return total;
}

static void install_vector_updates(mu_kernels *kernels) {
    kernels->updates = (mu_updates){
        .by_rule =
            {[MU_UPDATE_SGD] = sgd, [MU_UPDATE_NESTEROV] = nesterov, [MU_UPDATE_ADAMW] = adamw},
        .add_share = add_share,
        .sum_squares = sum_squares,
    };
}
