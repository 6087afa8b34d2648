#include "tensor/quantize.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* Adding and subtracting it rounds a small float, in a way that the compiler vectorises. */
#define ROUNDER 0x1.8p23F

enum {
    HALF_RUN = MU_RUN / 2,
    LANES = 8, /* of sums, so that their order is the same on every CPU */
};

mu_status mu_quantized_format(uint32_t bits, mu_format *out) {
    if (bits != 8 && bits != 4)
        return MU_ERROR(MU_INVALID_ARGUMENT, "experts can be quantised to 8 or 4 bits, not %u",
                        bits);
    *out = bits == 8 ? MU_Q8_0 : MU_Q4_0;
    return MU_OK;
}

/* The value of the largest magnitude. Bits are compared, so that a NaN wins. */
static float extreme_of(const float *values) {
    int32_t bits[MU_RUN];
    memcpy(bits, values, sizeof bits);
    int32_t largest = 0;
    int32_t highest = 0;
    for (size_t i = 0; i < MU_RUN; i++) {
        largest = MU_MAX(largest, bits[i] & INT32_MAX);
        highest = MU_MAX(highest, bits[i]);
    }
    float magnitude = 0;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return highest == largest ? magnitude : -magnitude;
}

static void round_to_levels(const float *values, float scale, int top, int32_t *levels) {
    float factor = isnormal(scale) ? 1 / scale : 0;
    for (size_t i = 0; i < MU_RUN; i++)
        levels[i] = MU_MIN((int32_t)(values[i] * factor + ROUNDER - ROUNDER), top);
}

/* The scale that gives those levels the least squared error. */
static float fit_scale(const float *values, const int32_t *levels) {
    float products[LANES] = {0};
    int32_t squares = 0;
    for (size_t i = 0; i < MU_RUN; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            products[lane] += values[i + lane] * (float)levels[i + lane];
    for (size_t i = 0; i < MU_RUN; i++)
        squares += levels[i] * levels[i];
    for (size_t lane = 1; lane < LANES; lane++)
        products[0] += products[lane];
    return squares > 0 ? products[0] / (float)squares : 0;
}

/* Four bits reach -8 but only 7, so the extreme is put at the long end. */
static mu_status quantize_run(const float *values, mu_format to, uint8_t *out) {
    bool wide = to == MU_Q8_0;
    float extreme = extreme_of(values);
    if (!(fabsf(extreme) <= MU_F16_LARGEST))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a weight of %g cannot be quantised", extreme);
    int32_t levels[MU_RUN];
    round_to_levels(values, extreme / (wide ? -127.0F : -8.0F), wide ? 127 : 7, levels);
    float scale = fit_scale(values, levels);
    mu_dtype_lookup(MU_F16)->narrow(&scale, out, 1);
    uint8_t *codes = out + sizeof(uint16_t);
    if (wide)
        for (size_t i = 0; i < MU_RUN; i++)
            codes[i] = (uint8_t)levels[i];
    else
        for (size_t i = 0; i < HALF_RUN; i++)
            codes[i] = (uint8_t)((levels[i] + 8) | (levels[i + HALF_RUN] + 8) << 4);
    return MU_OK;
}

mu_status mu_quantize(mu_dtype from, const void *values, size_t count, mu_format to, void *out) {
    const mu_dtype_info *type = mu_dtype_lookup(from);
    for (size_t at = 0; at < count; at += MU_RUN) {
        float run[MU_RUN];
        type->widen((const char *)values + at * type->bytes, run, MU_RUN);
        MU_TRY(quantize_run(run, to, (uint8_t *)out + mu_format_size(to, at)));
    }
    return MU_OK;
}
