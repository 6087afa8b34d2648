/* Converting and summing rows. The portable conversions finish what is left of a vector. */
#include <immintrin.h>
#include <math.h>

#include "kernels/avx2/avx2.h"

enum {
    LANES = 8
};

static void widen_f16(const void *values, float *out, size_t count) {
    const __m128i_u *from = values;
    for (; count >= LANES; count -= LANES, from++, out += LANES)
        _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128(from)));
    if (count > 0)
        mu_dtype_lookup(MU_F16)->widen(from, out, count);
}

static void widen_bf16(const void *values, float *out, size_t count) {
    const __m128i_u *from = values;
    for (; count >= LANES; count -= LANES, from++, out += LANES) {
        __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from));
        _mm256_storeu_ps(out, _mm256_castsi256_ps(_mm256_slli_epi32(words, 16)));
    }
    if (count > 0)
        mu_dtype_lookup(MU_BF16)->widen(from, out, count);
}

static void narrow_f16(const float *values, void *out, size_t count) {
    __m128i_u *to = out;
    for (; count >= LANES; count -= LANES, values += LANES, to++)
        _mm_storeu_si128(to, _mm256_cvtps_ph(_mm256_loadu_ps(values), _MM_FROUND_TO_NEAREST_INT));
    if (count > 0)
        mu_dtype_lookup(MU_F16)->narrow(values, to, count);
}

/* Rounds to the nearest even. A NaN is made quiet instead, as rounding could carry it away. */
static __m128i round_to_bf16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x400000));
    __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    __m256i halves = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, nan), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

static void narrow_bf16(const float *values, void *out, size_t count) {
    __m128i_u *to = out;
    for (; count >= LANES; count -= LANES, values += LANES, to++)
        _mm_storeu_si128(to, round_to_bf16(_mm256_loadu_ps(values)));
    if (count > 0)
        mu_dtype_lookup(MU_BF16)->narrow(values, to, count);
}

static void add_scaled(const float *values, float scale, float *sums, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        _mm256_storeu_ps(sums + i,
                         _mm256_fmadd_ps(_mm256_set1_ps(scale), _mm256_loadu_ps(values + i),
                                         _mm256_loadu_ps(sums + i)));
    for (; i < count; i++)
        sums[i] = fmaf(scale, values[i], sums[i]);
}

void mu_avx2_install_rows(mu_kernels *kernels) {
    kernels->widen[MU_F16] = widen_f16;
    kernels->widen[MU_BF16] = widen_bf16;
    kernels->narrow[MU_F16] = narrow_f16;
    kernels->narrow[MU_BF16] = narrow_bf16;
    kernels->add_scaled = add_scaled;
}
