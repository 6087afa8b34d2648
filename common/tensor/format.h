/* Every fact about a way to store weights. */
#ifndef MU_TENSOR_FORMAT_H
#define MU_TENSOR_FORMAT_H

#include <stdint.h>

#include "tensor/dtype.h"

/* Fingerprints cover these numbers, so a new one goes last. */
typedef enum mu_format {
    MU_FORMAT_NONE,
    MU_FORMAT_F32 = MU_F32,
    MU_FORMAT_F16 = MU_F16,
    MU_FORMAT_BF16 = MU_BF16,
    /* The rest are quantised, in GGUF's blocks. */
    MU_Q8_0,
    MU_Q4_0,
    MU_Q4_1,
    MU_Q5_0,
    MU_Q5_1,
    MU_Q2_K,
    MU_Q3_K,
    MU_Q4_K,
    MU_Q5_K,
    MU_Q6_K,
    MU_IQ4_NL,
    MU_IQ4_XS,
    MU_MXFP4,
    MU_FORMATS
} mu_format;

enum {
    MU_RUN = 32, /* of weights: every quantised block is one, or eight */
    MU_LONG_BLOCK = 8 * MU_RUN,
    MU_LEVELS = 16,
};

/* Where a block has its scales. */
typedef enum mu_scaling {
    MU_SCALE_F16,     /* one */
    MU_SCALE_POWER,   /* one, a power of two */
    MU_SCALE_BYTES,   /* an f16, times a byte for each group */
    MU_SCALE_NIBBLES, /* likewise, where the group's two numbers fit one byte */
} mu_scaling;

/* A quantised weight is scale * (level - zero) + base, by the scale and the base of its group. Its
 * level is its code; or that as a signed byte, if it has 8 bits; or the entry of `levels`. */
typedef struct mu_format_info {
    const char *name;
    uint32_t gguf_type;
    uint32_t block_values, block_bytes;
    uint32_t bits;  /* of a code; 0 for floats */
    uint32_t group; /* weights that share a scale */
    int zero;
    mu_scaling scaling;
    bool has_base;
    const int8_t *levels;
} mu_format_info;

static const int8_t mu_iq4_levels[MU_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                1,    13,   25,  38,  53,  69,  89,  113};

/* Twice E2M1, from a zero of 12. */
static const int8_t mu_fp4_levels[MU_LEVELS] = {12, 13, 14, 15, 16, 18, 20, 24,
                                                12, 11, 10, 9,  8,  6,  4,  0};

/* Here, so that a kernel for one format is compiled with its row as constants. */
static const mu_format_info mu_formats[MU_FORMATS] = {
    [MU_FORMAT_F32] = {"f32", 0, 1, .block_bytes = 4},
    [MU_FORMAT_F16] = {"f16", 1, 1, .block_bytes = 2},
    [MU_FORMAT_BF16] = {"bf16", 30, 1, .block_bytes = 2},
    [MU_Q8_0] = {"q8_0", 8, 32, 34, 8, 32, 0, MU_SCALE_F16, false, NULL},
    [MU_Q4_0] = {"q4_0", 2, 32, 18, 4, 32, 8, MU_SCALE_F16, false, NULL},
    [MU_Q4_1] = {"q4_1", 3, 32, 20, 4, 32, 0, MU_SCALE_F16, true, NULL},
    [MU_Q5_0] = {"q5_0", 6, 32, 22, 5, 32, 16, MU_SCALE_F16, false, NULL},
    [MU_Q5_1] = {"q5_1", 7, 32, 24, 5, 32, 0, MU_SCALE_F16, true, NULL},
    [MU_Q2_K] = {"q2_k", 10, 256, 84, 2, 16, 0, MU_SCALE_NIBBLES, true, NULL},
    [MU_Q3_K] = {"q3_k", 11, 256, 110, 3, 16, 4, MU_SCALE_BYTES, false, NULL},
    [MU_Q4_K] = {"q4_k", 12, 256, 144, 4, 32, 0, MU_SCALE_BYTES, true, NULL},
    [MU_Q5_K] = {"q5_k", 13, 256, 176, 5, 32, 0, MU_SCALE_BYTES, true, NULL},
    [MU_Q6_K] = {"q6_k", 14, 256, 210, 6, 16, 32, MU_SCALE_BYTES, false, NULL},
    [MU_IQ4_NL] = {"iq4_nl", 20, 32, 18, 4, 32, 0, MU_SCALE_F16, false, mu_iq4_levels},
    [MU_IQ4_XS] = {"iq4_xs", 23, 256, 136, 4, 32, 0, MU_SCALE_BYTES, false, mu_iq4_levels},
    [MU_MXFP4] = {"mxfp4", 39, 32, 17, 4, 32, 12, MU_SCALE_POWER, false, mu_fp4_levels},
};

/* `format` may come from a peer. */
static inline bool mu_format_is_known(mu_format format) {
    return format > MU_FORMAT_NONE && format < MU_FORMATS;
}

static inline bool mu_format_is_quantized(mu_format format) {
    return mu_formats[format].bits > 0;
}

/* Of whole blocks. */
static inline uint64_t mu_format_size(mu_format format, uint64_t values) {
    return values / mu_formats[format].block_values * mu_formats[format].block_bytes;
}

#endif
