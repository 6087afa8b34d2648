#include "tensor/blocks.h"

#include <string.h>

#define F16_SIGN 0x8000U

enum {
    RUNS = MU_LONG_BLOCK / MU_RUN,
    HALF_RUN = MU_RUN / 2
};

static inline uint16_t read_u16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* Byte i has the codes i and i + 16. */
static inline void spread_nibbles(const uint8_t *restrict bytes, uint8_t *restrict codes) {
    for (size_t i = 0; i < HALF_RUN; i++) {
        codes[i] = bytes[i] & 15;
        codes[i + HALF_RUN] = bytes[i] >> 4;
    }
}

/* Bit i is the fifth of code i. Each multiplication puts four of them in the bytes of a word. */
static inline void add_fifth_bits(const uint8_t *bits, uint8_t *codes) {
    for (size_t i = 0; i < MU_RUN / 4; i++) {
        uint32_t word = 0;
        memcpy(&word, codes + 4 * i, sizeof word);
        word |= ((uint32_t)bits[i / 2] >> i % 2 * 4 & 15) * 0x02040810U & 0x10101010U;
        memcpy(codes + 4 * i, &word, sizeof word);
    }
}

/* Takes `bits` bits from `shift` on in each of a run's bytes, as those of its codes from `place`.
 */
static inline void take_bits(const uint8_t *restrict bytes, size_t shift, unsigned bits,
                             unsigned place, uint8_t *restrict codes) {
    typedef uint64_t half_run __attribute__((vector_size(HALF_RUN)));
    uint64_t mask = ((UINT64_C(1) << bits) - 1) * 0x0101010101010101;
    for (size_t i = 0; i < MU_RUN; i += HALF_RUN) {
        half_run taken;
        half_run lower = {0};
        memcpy(&taken, bytes + i, sizeof taken);
        if (place > 0)
            memcpy(&lower, codes + i, sizeof lower);
        taken = lower | (taken >> shift & mask) << place;
        memcpy(codes + i, &taken, sizeof taken);
    }
}

static void open_q8_0(const uint8_t *stored, mu_open_block *out) {
    out->scale = read_u16(stored);
    memcpy(out->codes, stored + 2, MU_RUN);
}

static void open_q4_0(const uint8_t *stored, mu_open_block *out) {
    out->scale = read_u16(stored);
    spread_nibbles(stored + 2, out->codes);
}

static void open_q4_1(const uint8_t *stored, mu_open_block *out) {
    out->scale = read_u16(stored);
    out->base = read_u16(stored + 2);
    spread_nibbles(stored + 4, out->codes);
}

static void open_q5_0(const uint8_t *stored, mu_open_block *out) {
    out->scale = read_u16(stored);
    spread_nibbles(stored + 6, out->codes);
    add_fifth_bits(stored + 2, out->codes);
}

static void open_q5_1(const uint8_t *stored, mu_open_block *out) {
    out->base = read_u16(stored + 2);
    open_q5_0(stored + 2, out);
    out->scale = read_u16(stored);
}

/* The levels are doubled, so the scale is halved. The two that would be subnormal become zero. */
static void open_mxfp4(const uint8_t *stored, mu_open_block *out) {
    out->scale = stored[0] > 0 ? stored[0] - 1 : 0;
    spread_nibbles(stored + 1, out->codes);
}

/* A long block subtracts its bases. */
static void read_long_scales(const uint8_t *bytes, mu_open_block *out) {
    out->scale = read_u16(bytes);
    out->base = read_u16(bytes + 2) ^ F16_SIGN;
}

static void take_low_pairs(const uint8_t *bytes, mu_open_block *out) {
    for (size_t run = 0; run < RUNS; run++)
        take_bits(bytes + run / 4 * MU_RUN, run % 4 * 2, 2, 0, out->codes + run * MU_RUN);
}

static void take_top_bits(const uint8_t *bytes, unsigned place, mu_open_block *out) {
    for (size_t run = 0; run < RUNS; run++)
        take_bits(bytes, run, 1, place, out->codes + run * MU_RUN);
}

static void open_q2_k(const uint8_t *stored, mu_open_block *out) {
    for (size_t group = 0; group < 16; group++) {
        out->group_scales[group] = (int8_t)(stored[group] & 15);
        out->group_bases[group] = (int8_t)(stored[group] >> 4);
    }
    take_low_pairs(stored + 16, out);
    read_long_scales(stored + 80, out);
}

static void open_q3_k(const uint8_t *stored, mu_open_block *out) {
    take_low_pairs(stored + 32, out);
    take_top_bits(stored, 2, out);
    const uint8_t *scales = stored + 96;
    for (size_t group = 0; group < 16; group++) {
        int low = scales[group % 8] >> group / 8 * 4 & 15;
        int high = scales[8 + group % 4] >> group / 4 * 2 & 3;
        out->group_scales[group] = (int8_t)((high << 4 | low) - 32);
    }
    out->scale = read_u16(stored + 108);
}

/* Twelve bytes hold eight scales and eight bases of six bits each. */
static void open_q4_k_with(const uint8_t *stored, const uint8_t *nibbles, mu_open_block *out) {
    read_long_scales(stored, out);
    const uint8_t *sixes = stored + 4;
    for (size_t i = 0; i < 4; i++) {
        out->group_scales[i] = (int8_t)(sixes[i] & 63);
        out->group_bases[i] = (int8_t)(sixes[i + 4] & 63);
        out->group_scales[i + 4] = (int8_t)(sixes[i] >> 6 << 4 | (sixes[i + 8] & 15));
        out->group_bases[i + 4] = (int8_t)(sixes[i + 4] >> 6 << 4 | sixes[i + 8] >> 4);
    }
    for (size_t run = 0; run < RUNS; run++)
        take_bits(nibbles + run / 2 * MU_RUN, run % 2 * 4, 4, 0, out->codes + run * MU_RUN);
}

static void open_q4_k(const uint8_t *stored, mu_open_block *out) {
    open_q4_k_with(stored, stored + 16, out);
}

static void open_q5_k(const uint8_t *stored, mu_open_block *out) {
    open_q4_k_with(stored, stored + 48, out);
    take_top_bits(stored + 16, 4, out);
}

static void open_q6_k(const uint8_t *stored, mu_open_block *out) {
    for (size_t run = 0; run < RUNS; run++) {
        size_t half = run / 4;
        uint8_t *codes = out->codes + run * MU_RUN;
        take_bits(stored + (2 * half + run % 2) * MU_RUN, run / 2 % 2 * 4, 4, 0, codes);
        take_bits(stored + 128 + half * MU_RUN, run % 4 * 2, 2, 4, codes);
    }
    memcpy(out->group_scales, stored + 192, sizeof out->group_scales);
    out->scale = read_u16(stored + 208);
}

static void open_iq4_xs(const uint8_t *stored, mu_open_block *out) {
    out->scale = read_u16(stored);
    for (size_t run = 0; run < RUNS; run++) {
        int high = read_u16(stored + 2) >> 2 * run & 3;
        int low = stored[4 + run / 2] >> run % 2 * 4 & 15;
        out->group_scales[run] = (int8_t)((high << 4 | low) - 32);
        spread_nibbles(stored + 8 + run * HALF_RUN, out->codes + run * MU_RUN);
    }
}

mu_block_opener mu_block_opener_of(mu_format format) {
    static const mu_block_opener openers[MU_FORMATS] = {
        [MU_Q8_0] = open_q8_0,   [MU_Q4_0] = open_q4_0,   [MU_Q4_1] = open_q4_1,
        [MU_Q5_0] = open_q5_0,   [MU_Q5_1] = open_q5_1,   [MU_Q2_K] = open_q2_k,
        [MU_Q3_K] = open_q3_k,   [MU_Q4_K] = open_q4_k,   [MU_Q5_K] = open_q5_k,
        [MU_Q6_K] = open_q6_k,   [MU_IQ4_NL] = open_q4_0, [MU_IQ4_XS] = open_iq4_xs,
        [MU_MXFP4] = open_mxfp4,
    };
    return openers[format];
}
