/* Turning rows into lanes, four at a time, with the vectors that every 64-bit CPU has. */
#ifndef MU_KERNELS_TRANSPOSE_H
#define MU_KERNELS_TRANSPOSE_H

#include <string.h>

#include "kernels/unroll.h"

enum {
    MU_WORDS = 4
};

typedef uint32_t mu_words __attribute__((vector_size(MU_WORDS * sizeof(uint32_t))));

/* Sets out[i] to word i of each of four rows, which are `stride` bytes apart. */
MU_TEMPLATE void mu_transpose_words(const uint8_t *rows, size_t stride, mu_words out[MU_WORDS]) {
    mu_words in[MU_WORDS];
    MU_UNROLL
    for (size_t i = 0; i < MU_WORDS; i++)
        memcpy(&in[i], rows + i * stride, sizeof *in);
    mu_words first[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                        __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
    mu_words last[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                       __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
    out[0] = __builtin_shufflevector(first[0], first[1], 0, 1, 4, 5);
    out[1] = __builtin_shufflevector(first[0], first[1], 2, 3, 6, 7);
    out[2] = __builtin_shufflevector(last[0], last[1], 0, 1, 4, 5);
    out[3] = __builtin_shufflevector(last[0], last[1], 2, 3, 6, 7);
}

#endif
