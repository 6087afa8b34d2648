/* Quantised weights by their definition, for any format. */
#include "kernels/quantized.h"

#include <math.h>

#include "kernels/reference/reference.h"

enum {
    TILE_ROWS = 16
};

static void quantize_run(const float *values, mu_int8_run *out) {
    float largest = 0;
    for (size_t i = 0; i < MU_RUN; i++)
        largest = isnan(values[i]) || fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    *out = (mu_int8_run){.scale = largest / MU_INT8_STEPS};
    if (!isnormal(out->scale))
        return;
    for (size_t i = 0; i < MU_RUN; i++) {
        int8_t value = out->values[i] = (int8_t)rintf(values[i] * (1 / out->scale));
        int16_t *half = &out->pair_sums[i / 16][i / 2 % 2];
        *half = (int16_t)(*half + value);
    }
    mu_int8_run_total(out);
}

static void quantize(const float *values, void *out, size_t count) {
    for (size_t run = 0; run < count / MU_RUN; run++)
        quantize_run(values + run * MU_RUN, (mu_int8_run *)out + run);
}

static int read_plane(const uint8_t *plane, size_t bits, size_t lane, size_t input) {
    size_t quad = input / MU_QUAD;
    if (bits == 0)
        return 0;
    uint8_t byte = plane[quad % bits * MU_CHUNK_BYTES + lane * MU_QUAD + input % MU_QUAD];
    return byte >> quad / bits * bits & ((1 << bits) - 1);
}

static int read_level(const mu_packing *p, const uint8_t *run, size_t lane, size_t input) {
    int code = read_plane(run + p->low_at, p->low_bits, lane, input) |
               read_plane(run + p->high_at, p->high_bits, lane, input) << p->low_bits;
    return (p->format.levels ? p->format.levels[code] : (int8_t)code) - p->format.zero;
}

static float read_f16(const uint8_t *values, size_t lane) {
    float value = 0;
    mu_dtype_lookup(MU_F16)->widen(values + lane * sizeof(uint16_t), &value, 1);
    return value;
}

static float read_scale(const mu_packing *p, const uint8_t *step, const uint8_t *group,
                        size_t lane) {
    if (p->format.scaling == MU_SCALE_POWER)
        return step[lane] ? ldexpf(1, step[lane] - 127) : 0;
    if (p->format.scaling == MU_SCALE_NIBBLES)
        return read_f16(step, lane) * (float)(group[lane] & 15);
    return read_f16(step, lane) * (p->group_bytes ? (float)(int8_t)group[lane] : 1);
}

static float read_base(const mu_packing *p, const uint8_t *step, const uint8_t *group,
                       size_t lane) {
    if (!p->format.has_base)
        return 0;
    float base = read_f16(step + p->base_at, lane);
    if (p->format.scaling == MU_SCALE_NIBBLES)
        return base * (float)(group[lane] >> 4);
    return p->group_bytes ? base * (float)(int8_t)group[MU_PANEL + lane] : base;
}

/* Adds the products of one lane in the tile's run `index`. */
static void add_lane(const mu_packing *p, const mu_tile *tile, size_t index, size_t lane) {
    const uint8_t *step = tile->weights + index / p->runs * p->step_bytes;
    const uint8_t *run = step + p->runs_at + index % p->runs * p->run_bytes;
    int8_t levels[MU_RUN];
    for (size_t i = 0; i < MU_RUN; i++)
        levels[i] = (int8_t)read_level(p, run, lane, i);
    for (size_t group = 0; group < p->groups; group++) {
        float scale = read_scale(p, step, run + group * p->group_bytes, lane);
        float base = read_base(p, step, run + group * p->group_bytes, lane);
        for (size_t row = 0; row < tile->row_count; row++) {
            const mu_int8_run *inputs =
                (const mu_int8_run *)tile->rows + row * MU_SLICE_RUNS + index;
            int sum = 0;
            for (size_t i = group * p->format.group; i < (group + 1) * p->format.group; i++)
                sum += levels[i] * inputs->values[i];
            tile->sums[row * MU_PANEL + lane] +=
                scale * inputs->scale * (float)sum + base * inputs->sums[p->groups > 1 ? group : 2];
        }
    }
}

static void multiply(const mu_tile *tile) {
    const mu_packing p = mu_packing_of(tile->format);
    for (size_t index = 0; index < tile->steps * p.runs; index++)
        for (size_t lane = 0; lane < MU_PANEL; lane++)
            add_lane(&p, tile, index, lane);
}

void mu_reference_install_quantized(mu_kernels *kernels) {
    mu_kernels_set_int8_products(
        kernels, (mu_product){.multiply = multiply, .store = quantize, .tile_rows = TILE_ROWS});
}
