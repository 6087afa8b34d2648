#include "kernels/reference/reference.h"

#include <math.h>

enum {
    TILE_ROWS = 16,
    MOST_STEP_INPUTS = 2,
};

static inline void multiply(const mu_tile *tile, mu_dtype dtype, size_t step_inputs) {
    const mu_dtype_info *type = mu_dtype_lookup(dtype);
    const float *rows = tile->rows;
    float sums[TILE_ROWS][MU_PANEL] = {0};
    for (size_t step = 0; step < tile->steps; step++) {
        float weights[MU_PANEL * MOST_STEP_INPUTS];
        type->widen(tile->weights + step * tile->step_bytes, weights, MU_PANEL * step_inputs);
        for (size_t row = 0; row < tile->row_count; row++) {
            const float *inputs = &rows[row * MU_SLICE + step * step_inputs];
            for (size_t i = 0; i < step_inputs; i++)
                for (size_t lane = 0; lane < MU_PANEL; lane++)
                    sums[row][lane] += weights[lane * step_inputs + i] * inputs[i];
        }
    }
    for (size_t row = 0; row < tile->row_count; row++)
        for (size_t lane = 0; lane < MU_PANEL; lane++)
            tile->sums[row * MU_PANEL + lane] += sums[row][lane];
}

static void multiply_f32(const mu_tile *tile) {
    multiply(tile, MU_F32, 1);
}

static void multiply_f16(const mu_tile *tile) {
    multiply(tile, MU_F16, 1);
}

static void multiply_bf16(const mu_tile *tile) {
    multiply(tile, MU_BF16, 2);
}

static float silu(float x) {
    return x / (1 + expf(-x));
}

static float gelu(float x) {
    return 0.5F * x * erfcf(-x * (float)M_SQRT1_2);
}

static float gelu_tanh(float x) {
    return 0.5F * x * (1 + tanhf((float)(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x)));
}

static float relu(float x) {
    return x < 0 ? 0 : x;
}

static float at_most(float limit, float x) {
    return x > limit ? limit : x;
}

static float clamped(float x, float up) {
    x = at_most(MU_CLAMPED_LIMIT, x);
    up = -at_most(MU_CLAMPED_LIMIT, -at_most(MU_CLAMPED_LIMIT, up));
    return x / (1 + expf(-MU_CLAMPED_SLOPE * x)) * (up + 1);
}

static void activate(mu_activation activation, float *gate, const float *up, size_t rows) {
    static float (*const plain[MU_ACTIVATIONS])(float) = {
        [MU_ACTIVATION_SILU] = silu,
        [MU_ACTIVATION_GELU] = gelu,
        [MU_ACTIVATION_GELU_TANH] = gelu_tanh,
        [MU_ACTIVATION_RELU] = relu,
    };
    for (size_t i = 0; i < rows * MU_PANEL; i++)
        gate[i] = plain[activation] ? plain[activation](gate[i]) * up[i] : clamped(gate[i], up[i]);
}

static void add_scaled(const float *values, float scale, float *sums, size_t count) {
    for (size_t i = 0; i < count; i++)
        sums[i] += scale * values[i];
}

static mu_product product_of(void (*kernel)(const mu_tile *tile)) {
    return (mu_product){.multiply = kernel, .tile_rows = TILE_ROWS};
}

void mu_reference_install(mu_kernels *kernels) {
    mu_kernels_set_f32_product(kernels, MU_F32, product_of(multiply_f32));
    mu_kernels_set_f32_product(kernels, MU_F16, product_of(multiply_f16));
    mu_kernels_set_f32_product(kernels, MU_BF16, product_of(multiply_bf16));
    kernels->activate = activate;
    for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++) {
        kernels->widen[dtype] = mu_dtype_lookup(dtype)->widen;
        kernels->narrow[dtype] = mu_dtype_lookup(dtype)->narrow;
    }
    kernels->add_scaled = add_scaled;
    mu_reference_install_quantized(kernels);
    mu_reference_install_folds(kernels);
    mu_reference_install_updates(kernels);
}
