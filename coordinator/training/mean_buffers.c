#include <limits.h>
#include <math.h>

#include "coordinator/training/mean.h"

enum {
    RUN_VALUES = 8192
};

/* Holds a u64 times the samples of a step. */
__extension__ typedef __int128 int128;

typedef struct real_sum {
    double sum, least, most;
} real_sum;

typedef struct workspace {
    uint64_t read[RUN_VALUES];
    union {
        real_sum reals[RUN_VALUES];
        int128 integers[RUN_VALUES];
    };
} workspace;

_Static_assert(sizeof(workspace) <= MU_MAX_PUSH_PART_BYTES, "a workspace fits the scratch memory");

/* At most RUN_VALUES of one tensor. */
typedef struct run {
    const mu_mean *mean;
    workspace *work;
    mu_dtype dtype;
    size_t width;
    size_t part, offset, count;
    char *out;
} run;

static mu_status read_run(const run *of, size_t push, const char **out) {
    const void *values = NULL;
    MU_TRY(mu_push_read(of->mean->pushes[push].push, of->part, of->offset, of->count * of->width,
                        of->work->read, &values));
    *out = values;
    return MU_OK;
}

static double load_real(mu_dtype dtype, const void *value) {
    if (dtype == MU_F64)
        return *(const double *)value;
    float wide = 0;
    mu_dtype_lookup(dtype)->widen(value, &wide, 1);
    return wide;
}

static void store_real(mu_dtype dtype, double value, void *out) {
    if (dtype == MU_F64)
        *(double *)out = value;
    else
        mu_dtype_lookup(dtype)->narrow(&(float){(float)value}, out, 1);
}

static mu_status average_reals(const run *of) {
    real_sum *sums = of->work->reals;
    for (size_t i = 0; i < of->count; i++)
        sums[i] = (real_sum){-0.0, INFINITY, -INFINITY};
    for (size_t push = 0; push < of->mean->count; push++) {
        const char *values = NULL;
        MU_TRY(read_run(of, push, &values));
        double share = mu_mean_share(of->mean, push);
        for (size_t i = 0; i < of->count; i++) {
            double value = load_real(of->dtype, values + i * of->width);
            sums[i] = (real_sum){sums[i].sum + value * share, MU_MIN(sums[i].least, value),
                                 MU_MAX(sums[i].most, value)};
        }
    }
    /* Rounding can take a sum of f64 past all of its values, even to infinity. */
    for (size_t i = 0; i < of->count; i++)
        store_real(of->dtype, MU_MAX(sums[i].least, MU_MIN(sums[i].sum, sums[i].most)),
                   of->out + i * of->width);
    return MU_OK;
}

static int128 load_integer(const run *of, const void *value) {
    uint64_t bits = 0;
    memcpy(&bits, value, of->width);
    int128 range = (int128)1 << (of->width * CHAR_BIT);
    bool is_signed = of->dtype >= MU_I8 && of->dtype <= MU_I64;
    return is_signed && bits >= range / 2 ? bits - range : bits;
}

static int128 divide_to_nearest(int128 sum, uint64_t divisor) {
    int128 magnitude = sum < 0 ? -sum : sum;
    int128 quotient = magnitude / divisor;
    int128 twice_left = 2 * (magnitude - quotient * divisor);
    quotient += twice_left > divisor || (twice_left == divisor && quotient % 2 == 1);
    return sum < 0 ? -quotient : quotient;
}

static mu_status average_integers(const run *of) {
    int128 *sums = of->work->integers;
    memset(sums, 0, of->count * sizeof *sums);
    for (size_t push = 0; push < of->mean->count; push++) {
        const char *values = NULL;
        MU_TRY(read_run(of, push, &values));
        for (size_t i = 0; i < of->count; i++)
            sums[i] += load_integer(of, values + i * of->width) * of->mean->pushes[push].samples;
    }
    for (size_t i = 0; i < of->count; i++) {
        uint64_t bits = (uint64_t)divide_to_nearest(sums[i], of->mean->samples);
        memcpy(of->out + i * of->width, &bits, of->width);
    }
    return MU_OK;
}

/* The big buffers are masks and tables that never change, and comparing them is far cheaper. */
static mu_status average_run(const run *of) {
    const char *values = NULL;
    MU_TRY(read_run(of, 0, &values));
    memcpy(of->out, values, of->count * of->width);
    for (size_t push = 1; push < of->mean->count; push++) {
        MU_TRY(read_run(of, push, &values));
        if (memcmp(of->out, values, of->count * of->width) != 0)
            return mu_dtype_lookup(of->dtype)->integer ? average_integers(of) : average_reals(of);
    }
    return MU_OK;
}

mu_status mu_mean_of_buffers(const mu_mean *mean, size_t part, void *scratch, void *out) {
    memset(out, 0, mu_layout_part_bytes(mean->layout, part));
    for (mu_span span = {0}; mu_layout_next_span(mean->layout, part, &span);) {
        mu_dtype dtype = mean->layout->slots[span.slot].dtype;
        run next = {mean, scratch, dtype, mu_dtype_lookup(dtype)->bytes, .part = part};
        for (size_t first = 0; first < span.count; first += RUN_VALUES) {
            next.offset = span.offset + first * next.width;
            next.count = MU_MIN(RUN_VALUES, span.count - first);
            next.out = (char *)out + next.offset;
            MU_TRY(average_run(&next));
        }
    }
    return MU_OK;
}
