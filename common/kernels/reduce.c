/* Works a block at a time. The running result stays in the L1 cache, and only a block's last step
 * writes the output, so each input is read once and the output may be any of them. */
#include "kernels/reduce.h"

#include <stdalign.h>

#include "base/memory.h"
#include "kernels/average.h"

#define BLOCK_BYTES (8 * MU_KIB)

enum {
    /* How many arrays a fold reads side by side. One alone leaves memory idle. */
    STREAMS = 8
};

typedef union block {
    alignas(64) float floats[BLOCK_BYTES / sizeof(float)];
    long double longs[BLOCK_BYTES / sizeof(long double)];
} block;

static const void *input_at(const mu_reduction *reduction, size_t input, size_t offset) {
    return (const char *)reduction->inputs[input] + offset;
}

static mu_fold fold_of(const mu_folds *folds, mu_op op) {
    return folds->by_op[op == MU_OP_AVERAGE ? MU_OP_SUM : op];
}

static void reduce_block(const mu_kernels *kernels, const mu_reduction *reduction, size_t offset,
                         size_t bytes) {
    const mu_folds *folds = &kernels->folds[reduction->dtype];
    mu_fold fold = fold_of(folds, reduction->op);
    void *out = (char *)reduction->out + offset;
    block running;
    const void *arrays[STREAMS];
    size_t count = 0;
    for (size_t input = 0; input < reduction->input_count; input++) {
        if (count == STREAMS) {
            fold(arrays, count, &running, bytes);
            arrays[0] = &running;
            count = 1;
        }
        arrays[count++] = input_at(reduction, input, offset);
    }
    fold(arrays, count, out, bytes);
    if (reduction->op == MU_OP_AVERAGE)
        folds->divide(out, reduction->input_count, bytes);
}

static void reduce_block_in_f32(const mu_kernels *kernels, const mu_reduction *reduction,
                                size_t offset, size_t bytes) {
    const mu_folds *folds = &kernels->folds[MU_F32];
    mu_fold fold = fold_of(folds, reduction->op);
    size_t count = bytes / sizeof(uint16_t);
    block running;
    block next;
    kernels->widen[reduction->dtype](input_at(reduction, 0, offset), running.floats, count);
    for (size_t input = 1; input < reduction->input_count; input++) {
        kernels->widen[reduction->dtype](input_at(reduction, input, offset), next.floats, count);
        fold((const void *[]){&running, &next}, 2, &running, count * sizeof(float));
    }
    if (reduction->op == MU_OP_AVERAGE)
        folds->divide(&running, reduction->input_count, count * sizeof(float));
    kernels->narrow[reduction->dtype](running.floats, (char *)reduction->out + offset, count);
}

static void copy(const mu_reduction *reduction, size_t bytes) {
    if (bytes > 0 && reduction->out != reduction->inputs[0])
        memcpy(reduction->out, reduction->inputs[0], bytes);
    if (reduction->dtype == MU_LONG_DOUBLE)
        for (size_t i = 0; i < reduction->count; i++)
            mu_clear_padding((long double *)reduction->out + i);
}

void mu_reduce(const mu_kernels *kernels, const mu_reduction *reduction) {
    const mu_dtype_info *type = mu_dtype_lookup(reduction->dtype);
    size_t bytes = reduction->count * type->bytes;
    if (reduction->input_count == 1)
        copy(reduction, bytes);
    else if (type->integer && reduction->op == MU_OP_AVERAGE)
        mu_average_integers(reduction);
    else if (!type->integer && type->bytes < sizeof(float))
        for (size_t at = 0; at < bytes; at += BLOCK_BYTES / 2)
            reduce_block_in_f32(kernels, reduction, at, MU_MIN(BLOCK_BYTES / 2, bytes - at));
    else
        for (size_t at = 0; at < bytes; at += BLOCK_BYTES)
            reduce_block(kernels, reduction, at, MU_MIN(BLOCK_BYTES, bytes - at));
}
