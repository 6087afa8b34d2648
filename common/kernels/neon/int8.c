/* Rows of f32 as runs of int8. */
#include <math.h>

#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"
#include "kernels/quantized.h"

enum {
    HALF_RUN = MU_RUN / 2
};

/* A NaN wins. */
static float largest_magnitude(const float *values) {
    floats largest = {0};
    for (size_t i = 0; i < MU_RUN; i += LANES)
        largest = vmaxq_f32(largest, vabsq_f32(load_floats(values + i)));
    return vmaxvq_f32(largest);
}

static int16x8_t round_to_shorts(const float *values, float factor) {
    return vuzp1q_s16((int16x8_t)vcvtnq_s32_f32(load_floats(values) * factor),
                      (int16x8_t)vcvtnq_s32_f32(load_floats(values + LANES) * factor));
}

static void quantize_half(const float *values, size_t half, mu_int8_run *out) {
    float factor = 1 / out->scale;
    int8x16_t bytes = vuzp1q_s8((int8x16_t)round_to_shorts(values, factor),
                                (int8x16_t)round_to_shorts(values + HALF_RUN / 2, factor));
    vst1q_s8(out->values + half * HALF_RUN, bytes);
    int16x8_t pairs = vpaddlq_s8(bytes);
    out->pair_sums[half][0] = vaddv_s16(vget_low_s16(vuzp1q_s16(pairs, pairs)));
    out->pair_sums[half][1] = vaddv_s16(vget_low_s16(vuzp2q_s16(pairs, pairs)));
}

void mu_neon_quantize(const float *values, void *out, size_t count) {
    for (mu_int8_run *run = out; count > 0; count -= MU_RUN, values += MU_RUN, run++) {
        *run = (mu_int8_run){.scale = largest_magnitude(values) / MU_INT8_STEPS};
        if (!isnormal(run->scale))
            continue;
        quantize_half(values, 0, run);
        quantize_half(values + HALF_RUN, 1, run);
        mu_int8_run_total(run);
    }
}
