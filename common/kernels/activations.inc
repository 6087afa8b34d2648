/* Activations, to within a few units in the last place. A NaN stays a NaN.
 * A set includes its vector.h, and then this. */
#include <math.h>

#include "base/memory.h"
#include "kernels/kernels.h"

/* Adding it rounds a small float, and leaves that whole number in the low bits. */
#define ROUNDER 0x1.8p23F

/* Coefficients come highest power first. */
MU_TEMPLATE floats polynomial(floats x, const float *coefficients, size_t count) {
    floats sum = splat(coefficients[0]);
    MU_UNROLL
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* e^x is 2^n * e^r, with r small enough for a short Taylor series. At the clamps 2^n becomes zero
 * and infinity. */
MU_TEMPLATE floats exponential(floats x) {
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    1.0F / 2,   1,          1};
    const float ln2_high = (float)M_LN2;
    const float ln2_low = (float)(M_LN2 - (double)ln2_high);
    x = at_most(89, at_least(-88, x));
    floats rounded = multiply_add(x, splat((float)M_LOG2E), splat(ROUNDER));
    floats n = rounded - ROUNDER;
    floats r = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
    return polynomial(r, taylor, MU_COUNT(taylor)) * (floats)(((words)rounded + 127) << 23);
}

/* x times the logistic function of u. */
MU_TEMPLATE floats swish(floats x, floats u) {
    return x / (1.0F + exponential(-u));
}

/* The normal distribution's tail comes from formula 7.1.26 of Abramowitz and Stegun. */
MU_TEMPLATE floats gelu(floats x) {
    static const float series[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                   0.254829592F};
    floats z = (floats)((words)x & INT32_MAX) * (float)M_SQRT1_2;
    floats t = 1.0F / (1.0F + 0.3275911F * z);
    floats tail = 0.5F * t * polynomial(t, series, MU_COUNT(series)) * exponential(-z * z);
    words negative = (words)(x < 0);
    return x * (floats)((negative & (words)tail) | (~negative & (words)(1.0F - tail)));
}

MU_TEMPLATE floats gated(mu_activation activation, floats x, floats up) {
    switch (activation) {
    case MU_ACTIVATION_SILU:
        return swish(x, x) * up;
    case MU_ACTIVATION_GELU:
        return gelu(x) * up;
    case MU_ACTIVATION_GELU_TANH: /* (1 + tanh u) / 2 is the logistic function of 2u */
        return swish(x, (float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x)) * up;
    case MU_ACTIVATION_CLAMPED:
        x = at_most(MU_CLAMPED_LIMIT, x);
        up = at_most(MU_CLAMPED_LIMIT, at_least(-MU_CLAMPED_LIMIT, up));
        return swish(x, MU_CLAMPED_SLOPE * x) * (up + 1.0F);
    default:
        return at_least(0, x) * up;
    }
}

MU_TEMPLATE void activate_as(mu_activation activation, float *gate, const float *up, size_t rows) {
    for (size_t i = 0; i < rows * MU_PANEL; i += LANES)
        store_floats(gated(activation, load_floats(gate + i), load_floats(up + i)), gate + i);
}

static void activate(mu_activation activation, float *gate, const float *up, size_t rows) {
    MU_UNROLL
    for (mu_activation each = MU_ACTIVATION_SILU; each < MU_ACTIVATIONS; each++)
        if (each == activation)
            activate_as(each, gate, up, rows);
}
