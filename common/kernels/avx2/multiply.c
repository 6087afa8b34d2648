/* Tiles in f32. Weights are widened in registers, on ports that the multiply-adds leave free. */
#include "base/memory.h"
#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vector.h"

enum {
    TILE_ROWS = 6, /* by half a panel: 12 of the 16 registers hold sums */
    BURST = 8,
    STREAM_DISTANCE = 6656, /* the fastest on a Zen 4: just past the CPU's own prefetcher */
};

/* One pass over a tile's steps. Every field is a constant in the compiled code. */
typedef struct pass {
    mu_dtype dtype;
    size_t rows;
    size_t first;   /* of the panel's vectors */
    size_t vectors; /* half of them, or all */
    size_t burst;   /* steps in a turn of the loop */
} pass;

MU_TEMPLATE size_t step_inputs(mu_dtype dtype) {
    return dtype == MU_BF16 ? 2 : 1;
}

MU_TEMPLATE size_t full_step_bytes(mu_dtype dtype) {
    return MU_PANEL * (dtype == MU_F16 ? sizeof(uint16_t) : sizeof(uint32_t));
}

/* The weights of a step for the outputs of one vector: f32, or pairs of bf16. */
MU_TEMPLATE __m256 load_weights(mu_dtype dtype, const unsigned char *step, size_t vector) {
    if (dtype == MU_F16)
        return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)step + vector));
    return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)step + vector));
}

MU_TEMPLATE __m256 weights_of_input(mu_dtype dtype, __m256 loaded, size_t input) {
    if (dtype != MU_BF16)
        return loaded;
    __m256i pairs = _mm256_castps_si256(loaded);
    return _mm256_castsi256_ps(input == 0 ? _mm256_slli_epi32(pairs, 16)
                                          : _mm256_and_si256(pairs, _mm256_set1_epi32(~0xFFFF)));
}

/* The intrinsic lets the compiler put the result in a factor's register, and with every register in
 * use it then spills sums to the stack. */
MU_TEMPLATE __m256 add_product(__m256 sum, __m256 a, __m256 b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* For few rows. Loads each weight once and in order, which the CPU's prefetcher follows best. */
MU_TEMPLATE void add_step_by_vector(pass p, const unsigned char *step, const float *inputs,
                                    floats sums[][PANEL_VECTORS]) {
    MU_UNROLL
    for (size_t v = 0; v < p.vectors; v++) {
        __m256 loaded = load_weights(p.dtype, step, p.first + v);
        __asm__ volatile("" : "+x"(loaded));
        MU_UNROLL
        for (size_t input = 0; input < step_inputs(p.dtype); input++) {
            __m256 weights = weights_of_input(p.dtype, loaded, input);
            MU_UNROLL
            for (size_t row = 0; row < p.rows; row++)
                sums[row][v] = add_product(sums[row][v], weights,
                                           _mm256_set1_ps(inputs[row * MU_SLICE + input]));
        }
    }
}

/* The same sums for many rows, which leave no registers for more than one input. */
MU_TEMPLATE void add_step_by_input(pass p, const unsigned char *step, const float *inputs,
                                   floats sums[][PANEL_VECTORS]) {
    MU_UNROLL
    for (size_t input = 0; input < step_inputs(p.dtype); input++) {
        __m256 weights[PANEL_VECTORS];
        /* Stops the compiler from keeping the pairs, for which it would spill sums. */
        __asm__ volatile("" ::: "memory");
        MU_UNROLL
        for (size_t v = 0; v < p.vectors; v++)
            weights[v] = weights_of_input(p.dtype, load_weights(p.dtype, step, p.first + v), input);
        MU_UNROLL
        for (size_t row = 0; row < p.rows; row++) {
            __m256 value = _mm256_set1_ps(inputs[row * MU_SLICE + input]);
            MU_UNROLL
            for (size_t v = 0; v < p.vectors; v++)
                sums[row][v] = add_product(sums[row][v], weights[v], value);
        }
    }
}

/* Each of a tile's passes does its share of the prefetching: of weights, and of the next rows. */
MU_TEMPLATE void run_pass(pass p, const mu_tile *tile) {
    const size_t passes = PANEL_VECTORS / p.vectors;
    const size_t turn_inputs = p.burst * step_inputs(p.dtype);
    const size_t rows_bytes = p.rows * turn_inputs * sizeof(float) / passes;
    size_t ahead_bytes = p.burst * tile->ahead_bytes / passes;
    size_t step_bytes = p.burst > 1 ? full_step_bytes(p.dtype) : tile->step_bytes;
    size_t earlier_turns = p.first / p.vectors * tile->steps / p.burst;

    const unsigned char *step = tile->weights;
    const float *inputs = tile->rows;
    const float *end = inputs + tile->steps * step_inputs(p.dtype);
    uintptr_t ahead = tile->ahead + earlier_turns * ahead_bytes;
    uintptr_t rows_ahead = (uintptr_t)(inputs + p.rows * MU_SLICE) + earlier_turns * rows_bytes;
    floats totals[TILE_ROWS][PANEL_VECTORS];
    memset(totals, 0, p.rows * sizeof *totals);
    do {
        const float *stop = inputs + MU_MIN(mu_chain_of(p.dtype), (size_t)(end - inputs));
        floats sums[TILE_ROWS][PANEL_VECTORS] = {0};
        do {
            mu_prefetch_l2(ahead);
            if (full_step_bytes(p.dtype) / passes > MU_CACHE_LINE)
                mu_prefetch_l2(ahead + MU_CACHE_LINE);
            if (p.burst > 1) {
                MU_UNROLL
                for (size_t at = 0; at < rows_bytes; at += MU_CACHE_LINE)
                    mu_prefetch_l1(rows_ahead + at);
            }
            MU_UNROLL
            for (size_t i = 0; i < p.burst;
                 i++, step += step_bytes, inputs += step_inputs(p.dtype)) {
                if (p.vectors == PANEL_VECTORS)
                    add_step_by_vector(p, step, inputs, sums);
                else
                    add_step_by_input(p, step, inputs, sums);
            }
            ahead += ahead_bytes;
            rows_ahead += rows_bytes;
        } while (inputs < stop);
        if (mu_chain_of(p.dtype) == MU_SLICE) {
            add_sums(sums, p.rows, p.vectors, tile->sums + p.first * LANES);
            return;
        }
        add_sums(sums, p.rows, p.vectors, (float *)totals);
    } while (inputs < end);
    add_sums(totals, p.rows, p.vectors, tile->sums + p.first * LANES);
}

MU_TEMPLATE void run_halves(const mu_tile *tile, mu_dtype dtype, size_t rows, size_t burst) {
    const size_t half = PANEL_VECTORS / 2;
    run_pass((pass){dtype, rows, 0, half, burst}, tile);
    run_pass((pass){dtype, rows, half, half, burst}, tile);
}

/* Bursts spend fewer instructions on the loop, but need a whole panel and little to prefetch. */
MU_TEMPLATE bool suits_bursts(const mu_tile *tile, mu_dtype dtype) {
    return tile->step_bytes == full_step_bytes(dtype) && tile->steps % BURST == 0 &&
           BURST * tile->ahead_bytes / 2 <= MU_CACHE_LINE;
}

MU_TEMPLATE void multiply_rows(const mu_tile *tile, mu_dtype dtype, size_t rows) {
    if (rows <= MU_STREAM_ROWS)
        run_pass((pass){dtype, rows, 0, PANEL_VECTORS, 1}, tile);
    else if (rows >= TILE_ROWS - 1 && suits_bursts(tile, dtype))
        run_halves(tile, dtype, rows, BURST);
    else
        run_halves(tile, dtype, rows, 1);
}

MU_TEMPLATE void multiply(const mu_tile *tile, mu_dtype dtype) {
    switch (tile->row_count) {
    case 1:
        multiply_rows(tile, dtype, 1);
        break;
    case 2:
        multiply_rows(tile, dtype, 2);
        break;
    case 3:
        multiply_rows(tile, dtype, 3);
        break;
    case 4:
        multiply_rows(tile, dtype, 4);
        break;
    case 5:
        multiply_rows(tile, dtype, 5);
        break;
    default:
        multiply_rows(tile, dtype, TILE_ROWS);
    }
}

/* The CPU's own prefetcher follows these streams best with no help. */
MU_TEMPLATE void run_streams(const mu_tile *tile, mu_dtype dtype, size_t streams) {
    const pass p = {dtype, 1, 0, PANEL_VECTORS, 1};
    const size_t slice_bytes = MU_SLICE / step_inputs(dtype) * full_step_bytes(dtype);
    const unsigned char *step = tile->weights;
    const float *inputs = tile->rows;
    floats totals[MU_STREAMS][PANEL_VECTORS] = {0};
    for (size_t chain = 0; chain < MU_SLICE; chain += mu_chain_of(dtype)) {
        floats sums[MU_STREAMS][PANEL_VECTORS] = {0};
        for (size_t at = chain; at < chain + mu_chain_of(dtype); at += step_inputs(dtype)) {
            MU_UNROLL
            for (size_t i = 0; i < streams; i++)
                add_step_by_vector(p, step + i * slice_bytes, inputs + i * MU_SLICE + at, &sums[i]);
            step += full_step_bytes(dtype);
        }
        add_sums(sums, streams, PANEL_VECTORS, (float *)totals);
    }
    for (size_t i = 0; i < streams; i++)
        add_sums(&totals[i], 1, PANEL_VECTORS, tile->sums);
}

static void multiply_slices(const mu_tile *tile) {
    MU_UNROLL
    for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++) {
        MU_UNROLL
        for (size_t streams = 2; streams <= MU_STREAMS; streams++)
            if ((mu_format)dtype == tile->format && streams == tile->row_count)
                run_streams(tile, dtype, streams);
    }
}

static void multiply_f32(const mu_tile *tile) {
    multiply(tile, MU_F32);
}

static void multiply_f16(const mu_tile *tile) {
    multiply(tile, MU_F16);
}

static void multiply_bf16(const mu_tile *tile) {
    multiply(tile, MU_BF16);
}

static mu_product product_of(void (*kernel)(const mu_tile *tile)) {
    return (mu_product){.multiply = kernel,
                        .tile_rows = TILE_ROWS,
                        .stream_distance = STREAM_DISTANCE,
                        .multiply_slices = multiply_slices};
}

void mu_avx2_install_products(mu_kernels *kernels) {
    mu_kernels_set_f32_product(kernels, MU_F32, product_of(multiply_f32));
    mu_kernels_set_f32_product(kernels, MU_F16, product_of(multiply_f16));
    mu_kernels_set_f32_product(kernels, MU_BF16, product_of(multiply_bf16));
}
