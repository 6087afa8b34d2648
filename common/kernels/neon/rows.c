/* Converting, summing and activating rows. The portable conversions finish what is left of a
 * vector. */
#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"

#include "kernels/activations.inc"

MU_TEMPLATE void widen(mu_dtype dtype, const uint16_t *values, float *out, size_t count) {
    for (; count >= LANES; count -= LANES, values += LANES, out += LANES)
        store_floats(dtype == MU_F16 ? load_f16(values) : (floats)vshll_n_u16(vld1_u16(values), 16),
                     out);
    if (count > 0)
        mu_dtype_lookup(dtype)->widen(values, out, count);
}

/* Rounds to the nearest even. A NaN is made quiet instead, as rounding could carry it away. */
MU_TEMPLATE uint16x4_t round_to_bf16(floats values) {
    words bits = (words)values;
    words rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return vshrn_n_u32(vbslq_u32(vceqq_f32(values, values), rounded, bits | 0x400000), 16);
}

MU_TEMPLATE void narrow(mu_dtype dtype, const float *values, uint16_t *out, size_t count) {
    for (; count >= LANES; count -= LANES, values += LANES, out += LANES)
        vst1_u16(out, dtype == MU_F16 ? vreinterpret_u16_f16(vcvt_f16_f32(load_floats(values)))
                                      : round_to_bf16(load_floats(values)));
    if (count > 0)
        mu_dtype_lookup(dtype)->narrow(values, out, count);
}

static void widen_f16(const void *values, float *out, size_t count) {
    widen(MU_F16, values, out, count);
}

static void widen_bf16(const void *values, float *out, size_t count) {
    widen(MU_BF16, values, out, count);
}

static void narrow_f16(const float *values, void *out, size_t count) {
    narrow(MU_F16, values, out, count);
}

static void narrow_bf16(const float *values, void *out, size_t count) {
    narrow(MU_BF16, values, out, count);
}

static void add_scaled(const float *values, float scale, float *sums, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(vfmaq_n_f32(load_floats(sums + i), load_floats(values + i), scale), sums + i);
    for (; i < count; i++)
        sums[i] = fmaf(scale, values[i], sums[i]);
}

void mu_neon_install_rows(mu_kernels *kernels) {
    kernels->widen[MU_F16] = widen_f16;
    kernels->widen[MU_BF16] = widen_bf16;
    kernels->narrow[MU_F16] = narrow_f16;
    kernels->narrow[MU_BF16] = narrow_bf16;
    kernels->add_scaled = add_scaled;
    kernels->activate = activate;
}
