/* Activations, to within a few units in the last place. A NaN stays a NaN. */
#include <immintrin.h>
#include <math.h>

#include "base/memory.h"
#include "kernels/avx2/avx2.h"
#include "kernels/unroll.h"

enum {
    LANES = 8
};

/* Coefficients come highest power first. */
MU_TEMPLATE __m256 polynomial(__m256 x, const float *coefficients, size_t count) {
    __m256 sum = _mm256_set1_ps(coefficients[0]);
    MU_UNROLL
    for (size_t i = 1; i < count; i++)
        sum = _mm256_fmadd_ps(sum, x, _mm256_set1_ps(coefficients[i]));
    return sum;
}

/* e^x is 2^n * e^r, with r small enough for a short Taylor series. At the clamps 2^n becomes zero
 * and infinity. */
MU_TEMPLATE __m256 exponential(__m256 x) {
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    1.0F / 2,   1,          1};
    const float ln2_high = (float)M_LN2;
    const float ln2_low = (float)(M_LN2 - (double)ln2_high);
    x = _mm256_min_ps(_mm256_set1_ps(89), _mm256_max_ps(_mm256_set1_ps(-88), x));
    __m256 n = _mm256_round_ps(x * (float)M_LOG2E, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_high), x);
    r = _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_low), r);
    __m256i power = _mm256_slli_epi32(_mm256_cvtps_epi32(n + 127.0F), 23);
    return polynomial(r, taylor, MU_COUNT(taylor)) * _mm256_castsi256_ps(power);
}

MU_TEMPLATE __m256 silu(__m256 x) {
    return x / (1.0F + exponential(-x));
}

/* The normal distribution's tail comes from formula 7.1.26 of Abramowitz and Stegun. */
MU_TEMPLATE __m256 gelu(__m256 x) {
    static const float series[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                   0.254829592F};
    __m256 z = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x) * (float)M_SQRT1_2;
    __m256 t = 1.0F / (1.0F + 0.3275911F * z);
    __m256 tail = 0.5F * t * polynomial(t, series, MU_COUNT(series)) * exponential(-z * z);
    return x * _mm256_blendv_ps(1.0F - tail, tail, x);
}

/* (1 + tanh u) / 2 is the logistic function of 2u. */
MU_TEMPLATE __m256 gelu_tanh(__m256 x) {
    __m256 twice_u = (float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x);
    return x / (1.0F + exponential(-twice_u));
}

MU_TEMPLATE __m256 activation_of(mu_activation activation, __m256 x) {
    switch (activation) {
    case MU_ACTIVATION_SILU:
        return silu(x);
    case MU_ACTIVATION_GELU:
        return gelu(x);
    case MU_ACTIVATION_GELU_TANH:
        return gelu_tanh(x);
    case MU_ACTIVATION_RELU:
        break;
    }
    return _mm256_max_ps(_mm256_setzero_ps(), x);
}

MU_TEMPLATE void activate(mu_activation activation, float *gate, const float *up, size_t rows) {
    for (size_t i = 0; i < rows * MU_PANEL; i += LANES)
        _mm256_storeu_ps(gate + i, activation_of(activation, _mm256_loadu_ps(gate + i)) *
                                       _mm256_loadu_ps(up + i));
}

static void activate_silu(float *gate, const float *up, size_t rows) {
    activate(MU_ACTIVATION_SILU, gate, up, rows);
}

static void activate_gelu(float *gate, const float *up, size_t rows) {
    activate(MU_ACTIVATION_GELU, gate, up, rows);
}

static void activate_gelu_tanh(float *gate, const float *up, size_t rows) {
    activate(MU_ACTIVATION_GELU_TANH, gate, up, rows);
}

static void activate_relu(float *gate, const float *up, size_t rows) {
    activate(MU_ACTIVATION_RELU, gate, up, rows);
}

void mu_avx2_install_activations(mu_kernels *kernels) {
    kernels->activate[MU_ACTIVATION_SILU] = activate_silu;
    kernels->activate[MU_ACTIVATION_GELU] = activate_gelu;
    kernels->activate[MU_ACTIVATION_GELU_TANH] = activate_gelu_tanh;
    kernels->activate[MU_ACTIVATION_RELU] = activate_relu;
}
