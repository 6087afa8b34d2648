/* Tiles of quantised weights by int8 rows. One loop nest is compiled for each format and height.
 *
 * vpmaddubsw multiplies unsigned levels by signed values, and adds neighbours into 16 bits. Levels
 * of up to 6 bits, once centred, are small enough for a whole group to be summed so, and widened
 * only once. Those of 8 bits are widened after each quad. */
#include "kernels/quantized.h"

#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vector.h"
#include "kernels/patch.inc"

enum {
    TILE_ROWS = 4, /* by half a panel, which leaves registers for unpacking */
    TILE_VECTORS = PANEL_VECTORS / 2,
    STREAM_DISTANCE = 4096,
};

/* What is subtracted from each level. Five bits would overflow without it. */
MU_TEMPLATE int centre_of(mu_packing p) {
    return p.format.bits == 5 ? 16 : p.format.zero;
}

/* A plane's bits for one quad of inputs, moved to bit `place` of each byte. */
MU_TEMPLATE __m256i load_plane(const uint8_t *plane, size_t bits, size_t quad, size_t place) {
    __m256i bytes = _mm256_load_si256((const __m256i *)(plane + quad % bits * MU_CHUNK_BYTES));
    int shift = (int)(quad / bits * bits) - (int)place;
    if (bits == 8)
        return bytes;
    bytes = shift >= 0 ? _mm256_srli_epi16(bytes, shift) : _mm256_slli_epi16(bytes, -shift);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)(((1 << bits) - 1) << place)));
}

MU_TEMPLATE __m256i load_levels(patch at, size_t vector, size_t quad) {
    const mu_packing p = at.packing;
    const uint8_t *run = at.run + vector * sizeof(__m256i);
    __m256i codes = load_plane(run + p.low_at, p.low_bits, quad, 0);
    if (p.high_bits > 0)
        codes = _mm256_or_si256(codes, load_plane(run + p.high_at, p.high_bits, quad, p.low_bits));
    if (!p.format.levels)
        return codes;
    __m128i levels = _mm_loadu_si128((const __m128i_u *)p.format.levels);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(levels), codes);
}

MU_TEMPLATE __m256i broadcast_word(const void *word) {
    return _mm256_broadcastd_epi32(_mm_loadu_si32(word));
}

MU_TEMPLATE __m256i widen_pairs(__m256i pairs) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

MU_TEMPLATE __m256i add_quad(mu_packing p, __m256i sum, __m256i levels, __m256i values) {
    if (mu_has_signed_levels(p))
        sum =
            _mm256_add_epi32(sum, widen_pairs(_mm256_maddubs_epi16(
                                      _mm256_abs_epi8(levels), _mm256_sign_epi8(values, levels))));
    else
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(levels, values));
    /* Or the compiler regroups the additions, and spills what they wait for. */
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

MU_TEMPLATE void sum_group(patch at, __m256i sums[][PANEL_VECTORS]) {
    const size_t quads = MU_QUADS / at.packing.groups;
    const __m256i centre = _mm256_set1_epi16((short)-centre_of(at.packing));
    MU_UNROLL
    for (size_t row = 0; row < at.rows; row++) {
        __m256i pairs = broadcast_word(at.inputs[row * MU_SLICE_RUNS].pair_sums[sum_index(at)]);
        MU_UNROLL
        for (size_t v = 0; v < at.vectors; v++)
            sums[row][v] = _mm256_mullo_epi16(pairs, centre);
    }
    MU_UNROLL
    for (size_t i = 0; i < quads; i++) {
        size_t quad = at.group * quads + i;
        __m256i levels[PANEL_VECTORS];
        /* Loading a chunk again is cheaper than the spills that keeping it would cause. */
        __asm__ volatile("" ::: "memory");
        MU_UNROLL
        for (size_t v = 0; v < at.vectors; v++)
            levels[v] = load_levels(at, at.first + v, quad);
        MU_UNROLL
        for (size_t row = 0; row < at.rows; row++) {
            __m256i values = broadcast_word(at.inputs[row * MU_SLICE_RUNS].values + quad * MU_QUAD);
            MU_UNROLL
            for (size_t v = 0; v < at.vectors; v++)
                sums[row][v] = add_quad(at.packing, sums[row][v], levels[v], values);
        }
    }
}

MU_TEMPLATE __m256 load_f16(const uint8_t *field, size_t vector) {
    return _mm256_cvtph_ps(_mm_load_si128((const __m128i *)field + vector));
}

MU_TEMPLATE __m128i load_bytes(const uint8_t *field, size_t vector) {
    return _mm_loadl_epi64((const __m128i_u *)(field + vector * LANES));
}

/* The group's scale, or its base. */
MU_TEMPLATE __m256 load_factor(patch at, size_t vector, bool base) {
    const mu_packing p = at.packing;
    const uint8_t *group = at.run + at.group * p.group_bytes;
    if (p.format.scaling == MU_SCALE_POWER)
        return (__m256)_mm256_slli_epi32(_mm256_cvtepu8_epi32(load_bytes(at.step, vector)), 23);
    __m256 factor = load_f16(base ? at.step + p.base_at : at.step, vector);
    if (p.format.scaling == MU_SCALE_F16)
        return factor;
    if (p.format.scaling == MU_SCALE_BYTES)
        return factor * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(
                            load_bytes(base ? group + MU_PANEL : group, vector)));
    __m256i both = _mm256_cvtepu8_epi32(load_bytes(group, vector));
    return factor * _mm256_cvtepi32_ps(base ? _mm256_srli_epi32(both, 4)
                                            : _mm256_and_si256(both, _mm256_set1_epi32(15)));
}

MU_TEMPLATE void add_group(patch at, float *out) {
    const mu_packing p = at.packing;
    __m256i sums[TILE_ROWS][PANEL_VECTORS];
    sum_group(at, sums);
    MU_UNROLL
    for (size_t v = 0; v < at.vectors; v++) {
        __m256 scale = load_factor(at, at.first + v, false);
        __m256 base = p.format.has_base ? load_factor(at, at.first + v, true) : scale;
        if (centre_of(p) != p.format.zero)
            base = _mm256_fmadd_ps(scale, _mm256_set1_ps((float)centre_of(p)), base);
        MU_UNROLL
        for (size_t row = 0; row < at.rows; row++) {
            const mu_int8_run *inputs = &at.inputs[row * MU_SLICE_RUNS];
            float *to = out + row * MU_PANEL + (at.first + v) * LANES;
            __m256i sum = mu_has_signed_levels(p) ? sums[row][v] : widen_pairs(sums[row][v]);
            __m256 total =
                _mm256_fmadd_ps(_mm256_cvtepi32_ps(sum), scale * inputs->scale, _mm256_load_ps(to));
            if (p.format.has_base)
                total = _mm256_fmadd_ps(base, _mm256_set1_ps(inputs->sums[sum_index(at)]), total);
            _mm256_store_ps(to, total);
        }
    }
}

#include "kernels/quantized_tiles.inc"

void mu_avx2_install_quantized(mu_kernels *kernels) {
    mu_kernels_set_int8_products(kernels, (mu_product){.multiply = multiply_quantized,
                                                       .store = mu_avx2_quantize,
                                                       .tile_rows = TILE_ROWS,
                                                       .stream_distance = STREAM_DISTANCE});
}
