#include "tensor/gradient.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/reader.h"
#include "tensor/dtype.h"
#include "tensor/finite.h"

enum {
    BLOCK = 256,         /* the values that share a scale */
    LIMIT_EXPONENT = 60, /* sound values are below 2 to this power */
    I8_EXPONENT = 7,
    I8_LARGEST = 127,
};

static size_t blocks_of(size_t count) {
    return mu_divide_up(count, BLOCK);
}

static float clamp(float value, float bound) {
    return MU_MAX(-bound, MU_MIN(value, bound));
}

static size_t encode_f32(const float *values, size_t count, mu_cut *cut, void *out) {
    (void)cut;
    mu_dtype_lookup(MU_F32)->narrow(values, out, count);
    return count;
}

static size_t encode_bf16(const float *values, size_t count, mu_cut *cut, void *out) {
    (void)cut;
    mu_dtype_lookup(MU_BF16)->narrow(values, out, count);
    return count;
}

static size_t encode_f16(const float *values, size_t count, mu_cut *cut, void *out) {
    (void)cut;
    for (size_t first = 0; first < count; first += BLOCK) {
        float saturated[BLOCK];
        size_t length = MU_MIN(BLOCK, count - first);
        for (size_t i = 0; i < length; i++)
            saturated[i] = clamp(values[first + i], MU_F16_LARGEST);
        mu_dtype_lookup(MU_F16)->narrow(saturated, (uint16_t *)out + first, length);
    }
    return count;
}

/* Returns the scale. One that is subnormal is coarse, and its quotients can pass 127. */
static float quantise(const float *values, size_t count, int8_t *out) {
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = MU_MAX(largest, fabsf(values[i]));
    float scale = largest / I8_LARGEST;
    for (size_t i = 0; i < count; i++)
        out[i] = (int8_t)(scale > 0 ? rintf(clamp(values[i] / scale, I8_LARGEST)) : 0);
    return scale;
}

static size_t encode_int8(const float *values, size_t count, mu_cut *cut, void *out) {
    (void)cut;
    float *scales = out;
    int8_t *levels = (int8_t *)(scales + blocks_of(count));
    for (size_t first = 0; first < count; first += BLOCK)
        *scales++ = quantise(values + first, MU_MIN(BLOCK, count - first), levels + first);
    return count;
}

static bool makes_cut(float value, mu_cut *cut) {
    if (fabsf(value) != cut->magnitude || cut->ties == 0)
        return fabsf(value) > cut->magnitude;
    cut->ties--;
    return true;
}

static size_t encode_topk(const float *values, size_t count, mu_cut *cut, void *out) {
    uint32_t *indices = out;
    size_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if (makes_cut(values[i], cut))
            indices[kept++] = i;
    float *chosen = (float *)out + kept;
    for (size_t i = 0; i < kept; i++)
        chosen[i] = values[indices[i]];
    return kept;
}

static void decode_floats(const mu_gradient *gradient, size_t first, size_t count, float *out) {
    const mu_dtype_info *type = mu_dtype_lookup(gradient->dtype);
    type->widen((const char *)gradient->values + first * type->bytes, out, count);
}

static inline void scale_levels(const int8_t *restrict levels, float scale, size_t count,
                                float *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (float)levels[i] * scale;
}

static void decode_int8(const mu_gradient *gradient, size_t first, size_t count, float *out) {
    const int8_t *levels = gradient->values;
    while (count > 0) {
        size_t length = MU_MIN(BLOCK - first % BLOCK, count);
        /* The compiler vectorises a loop whose length it knows. */
        if (length == BLOCK)
            scale_levels(levels + first, gradient->scales[first / BLOCK], BLOCK, out);
        else
            scale_levels(levels + first, gradient->scales[first / BLOCK], length, out);
        first += length;
        out += length;
        count -= length;
    }
}

static void decode_topk(const mu_gradient *gradient, size_t first, size_t count, float *out) {
    const float *values = gradient->values;
    memset(out, 0, count * sizeof *out);
    size_t end = mu_gradient_kept_before(gradient, first + count);
    for (size_t i = mu_gradient_kept_before(gradient, first); i < end; i++)
        out[gradient->indices[i] - first] = values[i];
}

static size_t find_in_floats(const mu_gradient *gradient) {
    return mu_find_beyond(gradient->dtype, gradient->values, gradient->kept, LIMIT_EXPONENT);
}

static size_t find_in_int8(const mu_gradient *gradient) {
    size_t sound_blocks = mu_find_beyond(MU_F32, gradient->scales, blocks_of(gradient->count),
                                         LIMIT_EXPONENT - I8_EXPONENT);
    for (size_t first = sound_blocks * BLOCK; first < gradient->count; first += BLOCK) {
        float values[BLOCK];
        size_t length = MU_MIN(BLOCK, gradient->count - first);
        decode_int8(gradient, first, length, values);
        size_t found = mu_find_beyond(MU_F32, values, length, LIMIT_EXPONENT);
        if (found < length)
            return first + found;
    }
    return gradient->count;
}

static const struct {
    const char *name;
    mu_dtype dtype;
    /* Returns how many values it kept. */
    size_t (*encode)(const float *values, size_t count, mu_cut *cut, void *out);
    void (*decode)(const mu_gradient *gradient, size_t first, size_t count, float *out);
    /* The first unsound one among the kept values, or else their number. */
    size_t (*find_unsound)(const mu_gradient *gradient);
    bool scaled, sparse;
} codecs[] = {
    [MU_COMPRESS_NONE] = {"none", MU_F32, encode_f32, decode_floats, find_in_floats, false, false},
    [MU_COMPRESS_FP16] = {"fp16", MU_F16, encode_f16, decode_floats, find_in_floats, false, false},
    [MU_COMPRESS_BF16] = {"bf16", MU_BF16, encode_bf16, decode_floats, find_in_floats, false,
                          false},
    [MU_COMPRESS_INT8] = {"int8", MU_I8, encode_int8, decode_int8, find_in_int8, .scaled = true},
    [MU_COMPRESS_TOPK] = {"topk", MU_F32, encode_topk, decode_topk, find_in_floats, .sparse = true},
};

const char *mu_compression_name(mu_compression compression) {
    return (size_t)compression < MU_COUNT(codecs) ? codecs[compression].name : NULL;
}

size_t mu_gradient_bytes(mu_compression compression, size_t count) {
    size_t scales = codecs[compression].scaled ? blocks_of(count) : 0;
    size_t indices = codecs[compression].sparse ? count : 0;
    return scales * sizeof(float) + indices * sizeof(uint32_t) +
           count * mu_dtype_lookup(codecs[compression].dtype)->bytes;
}

size_t mu_gradient_encode(mu_compression compression, const float *values, size_t count,
                          mu_cut *cut, void *out) {
    return mu_gradient_bytes(compression, codecs[compression].encode(values, count, cut, out));
}

static mu_status count_kept(mu_compression compression, size_t size, size_t count, size_t *kept) {
    bool sparse = codecs[compression].sparse;
    size_t entry = mu_gradient_bytes(compression, 1);
    *kept = sparse ? MU_MIN(size / entry, count) : count;
    if (size == mu_gradient_bytes(compression, *kept))
        return MU_OK;
    if (sparse)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it has %zu bytes, but top-k takes %zu for each of at most %zu values",
                        size, entry, count);
    return MU_ERROR(MU_INVALID_ARGUMENT,
                    "it has %zu bytes, but %zu values take %zu with compression '%s'", size, count,
                    mu_gradient_bytes(compression, count), codecs[compression].name);
}

mu_status mu_gradient_open(mu_compression compression, const void *bytes, size_t size, size_t count,
                           mu_gradient *out) {
    *out = (mu_gradient){compression, count, .dtype = codecs[compression].dtype};
    MU_TRY(count_kept(compression, size, count, &out->kept));
    if (size == 0)
        return MU_OK;
    mu_reader reader = mu_reader_of(bytes, size);
    const void *array = NULL;
    if (codecs[compression].scaled) {
        MU_TRY(mu_reader_array(&reader, blocks_of(count), sizeof *out->scales, &array));
        out->scales = array;
    }
    if (codecs[compression].sparse) {
        MU_TRY(mu_reader_array(&reader, out->kept, sizeof *out->indices, &array));
        out->indices = array;
    }
    return mu_reader_array(&reader, out->kept, mu_dtype_lookup(out->dtype)->bytes, &out->values);
}

static mu_status check_indices(const mu_gradient *gradient, size_t *place) {
    const uint32_t *indices = gradient->indices;
    for (size_t i = 0; i < gradient->kept; i++) {
        *place = MU_MIN(indices[i], gradient->count - 1);
        if (indices[i] >= gradient->count)
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "sparse index %" PRIu32 " is out of range for a part of %zu values",
                            indices[i], gradient->count);
        if (i > 0 && indices[i] <= indices[i - 1])
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "sparse index %" PRIu32 " is out of order: it follows %" PRIu32,
                            indices[i], indices[i - 1]);
    }
    return MU_OK;
}

mu_status mu_gradient_check(const mu_gradient *gradient, size_t *place) {
    if (gradient->indices)
        MU_TRY(check_indices(gradient, place));
    size_t found = codecs[gradient->compression].find_unsound(gradient);
    if (found == gradient->kept)
        return MU_OK;
    *place = gradient->indices ? gradient->indices[found] : found;
    float value = 0;
    mu_gradient_decode(gradient, *place, 1, &value);
    if (!isfinite(value))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it holds %s", isnan(value) ? "NaN" : "infinity");
    return MU_ERROR(MU_INVALID_ARGUMENT, "it holds %g, which is too large: the limit is 2^%d",
                    (double)value, LIMIT_EXPONENT);
}

void mu_gradient_decode(const mu_gradient *gradient, size_t first, size_t count, float *out) {
    codecs[gradient->compression].decode(gradient, first, count, out);
}

size_t mu_gradient_kept_before(const mu_gradient *gradient, size_t place) {
    size_t low = 0;
    for (size_t high = gradient->kept; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (gradient->indices[middle] < place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
