/* Rows of f32 as runs of int8. */
#include <immintrin.h>
#include <math.h>

#include "kernels/avx2/avx2.h"
#include "kernels/quantized.h"

enum {
    LANES = 8,
    VECTORS = MU_RUN / LANES
};

/* Compared as integers, so that a NaN wins. */
static float largest_magnitude(const float *values) {
    __m256i largest = _mm256_setzero_si256();
    for (size_t v = 0; v < VECTORS; v++)
        largest = _mm256_max_epi32(largest, _mm256_loadu_si256((const __m256i_u *)values + v) &
                                                _mm256_set1_epi32(INT32_MAX));
    __m128i half =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm_cvtss_f32((__m128)half);
}

static __m256i round_to_bytes(const float *values, float factor) {
    __m256i words[VECTORS];
    for (size_t v = 0; v < VECTORS; v++)
        words[v] = _mm256_cvtps_epi32(_mm256_loadu_ps(values + v * LANES) * factor);
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                                       _mm256_packs_epi32(words[2], words[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static void store_sums(__m256i bytes, mu_int8_run *out) {
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, _MM_SHUFFLE(1, 0, 3, 2)));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, _MM_SHUFFLE(2, 3, 0, 1)));
    __m128i first = _mm256_castsi256_si128(pairs);
    __m128i last = _mm256_extracti128_si256(pairs, 1);
    __m128i sums = _mm_unpacklo_epi64(_mm_unpacklo_epi32(first, last), _mm_add_epi16(first, last));
    __m128 scaled = _mm_cvtepi32_ps(_mm_madd_epi16(sums, _mm_set1_epi16(1))) * out->scale;
    memcpy(out->sums, &scaled, sizeof out->sums);
    memcpy(out->pair_sums, &sums, sizeof out->pair_sums);
}

void mu_avx2_quantize(const float *values, void *out, size_t count) {
    for (mu_int8_run *run = out; count > 0; count -= MU_RUN, values += MU_RUN, run++) {
        run->scale = largest_magnitude(values) / MU_INT8_STEPS;
        __m256i bytes =
            isnormal(run->scale) ? round_to_bytes(values, 1 / run->scale) : _mm256_setzero_si256();
        _mm256_storeu_si256((__m256i_u *)run->values, bytes);
        store_sums(bytes, run);
    }
}
