#include "coordinator/compat/flower_arrays.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "coordinator/training/checkpoint.h"

enum {
    BATCH = 1024 /* values that are converted at a time */
};

typedef struct source {
    mu_npy header;
    mu_unread *unread;
    mu_blob *straightened; /* while an array that is not in the usual order is being read */
} source;

typedef struct sources {
    source *items;
    size_t count;
} sources;

static void sources_clear(sources *all) {
    for (size_t i = 0; i < all->count; i++)
        mu_blob_release(all->items[i].straightened);
    free(all->items);
}

static mu_status take(mu_unread *unread, void *out, size_t size) {
    if (!mu_unread_take(unread, out, size))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is too short for NumPy's .npy format");
    return MU_OK;
}

static mu_status open_source(mu_unread *unread, source *out) {
    char header[MU_NPY_MAX_HEADER];
    size_t size = 0;
    MU_TRY(take(unread, header, MU_NPY_PREFIX_BYTES));
    MU_TRY(mu_npy_header_size(header, &size));
    MU_TRY(take(unread, header + MU_NPY_PREFIX_BYTES, size - MU_NPY_PREFIX_BYTES));
    MU_TRY(mu_npy_parse(header, size, &out->header));
    if (mu_unread_size(unread) != out->header.bytes)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it has %zu bytes of values, and its shape needs %" PRIu64,
                        mu_unread_size(unread), out->header.bytes);
    out->unread = unread;
    return MU_OK;
}

static mu_status open_sources(const mu_flower_result *result, sources *out) {
    MU_TRY(MU_NEW_ARRAY(out->items, result->array_count));
    out->count = result->array_count;
    for (size_t i = 0; i < out->count; i++)
        MU_TRY(mu_within(open_source(result->arrays[i], &out->items[i]), "array %zu", i));
    return MU_OK;
}

static mu_status straighten(source *from) {
    MU_SCOPED(mu_blob_drop) mu_blob *crooked = NULL;
    MU_TRY(mu_blob_create(from->header.bytes, &crooked));
    MU_TRY(take(from->unread, crooked->data, crooked->size));
    MU_TRY(mu_blob_create(crooked->size, &from->straightened));
    mu_npy_straighten(&from->header, crooked->data, from->straightened->data);
    return MU_OK;
}

/* Values must be read in order. */
static mu_status read_values(source *from, uint64_t first, size_t count, void *out) {
    size_t width = mu_dtype_lookup(from->header.dtype)->bytes;
    if (!from->header.big_endian && !from->header.by_columns)
        return take(from->unread, out, count * width);
    if (!from->straightened)
        MU_TRY(straighten(from));
    memcpy(out, from->straightened->data + first * width, count * width);
    if ((first + count) * width == from->header.bytes)
        mu_blob_drop(&from->straightened);
    return MU_OK;
}

static mu_status read_span(source *from, const mu_span *span, mu_dtype dtype, uint8_t *out) {
    if (from->header.dtype == dtype)
        return read_values(from, span->first, span->count, out);
    double given[BATCH];
    float floats[BATCH];
    for (size_t done = 0; done < span->count; done += BATCH) {
        size_t count = MU_MIN(span->count - done, (size_t)BATCH);
        MU_TRY(read_values(from, span->first + done, count, given));
        mu_dtype_convert(from->header.dtype, given, MU_F32, floats, count);
        mu_dtype_convert(MU_F32, floats, dtype, out + done * mu_dtype_lookup(dtype)->bytes, count);
    }
    return MU_OK;
}

/* Release `*out` after a failure too. */
static mu_status read_part(const sources *all, const mu_layout *layout, size_t part,
                           mu_blob **out) {
    MU_TRY(mu_blob_create(mu_layout_part_bytes(layout, part), out));
    bool padded = part >= mu_layout_parameter_parts(layout);
    if (padded)
        memset((*out)->data, 0, (*out)->size);
    for (mu_span span = {0}; mu_layout_next_span(layout, part, &span);)
        MU_TRY(read_span(&all->items[span.slot], &span,
                         mu_slot_held_dtype(&layout->slots[span.slot]),
                         (*out)->data + span.offset));
    return MU_OK;
}

/* Then a step does the same to a parameter as to a buffer, which keeps all of a float64. */
static bool only_averages(const mu_run_settings *settings) {
    return settings->optimizer == MU_FEDAVG && !settings->asynchronous &&
           settings->learning_rate == 1 && settings->lr_min == 1 && settings->warmup_steps == 0 &&
           settings->momentum == 0 && settings->weight_decay == 0 && settings->clip_norm == 0;
}

static mu_status describe(const sources *all, const mu_run_settings *settings, mu_layout *out) {
    for (size_t i = 0; i < all->count; i++) {
        const mu_npy *array = &all->items[i].header;
        char name[24] = "";
        mu_text_append(name, sizeof name, "%zu", i);
        bool buffer = mu_is_buffer_name(settings, name) ||
                      (array->dtype == MU_F64 && only_averages(settings));
        MU_TRY(mu_layout_add(
            out, &(mu_tensor){name, array->dtype, array->rank, array->shape, NULL, buffer}));
    }
    return mu_layout_check(out);
}

mu_status mu_flower_read_weights(const mu_flower_result *result, const mu_run_settings *settings,
                                 mu_layout *layout, mu_parts *weights) {
    MU_SCOPED(sources_clear) sources all = {0};
    MU_TRY(open_sources(result, &all));
    MU_TRY(describe(&all, settings, layout));
    MU_TRY(mu_parts_create(mu_layout_parts(layout), weights));
    for (size_t part = 0; part < weights->count; part++) {
        MU_TRY(read_part(&all, layout, part, &weights->blobs[part]));
        MU_TRY(mu_weights_check_part(layout, part, weights->blobs[part]));
    }
    return MU_OK;
}

static mu_status match_slot(const mu_npy *array, const mu_slot *slot) {
    if (array->rank != slot->rank || memcmp(array->shape, slot->shape, sizeof slot->shape) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it has the shape %s, and the run's has %s",
                        mu_format_shape(array->shape, array->rank).text,
                        mu_format_shape(slot->shape, slot->rank).text);
    const mu_dtype_info *given = mu_dtype_lookup(array->dtype);
    const mu_dtype_info *own = mu_dtype_lookup(slot->dtype);
    if (given != own && (given->integer || own->integer))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is of %s, and the run's is of %s", given->name,
                        own->name);
    return MU_OK;
}

static mu_status match(const sources *all, const mu_layout *layout) {
    if (all->count != layout->count)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it returned %zu arrays, and the model has %zu",
                        all->count, layout->count);
    for (size_t i = 0; i < all->count; i++)
        MU_TRY(mu_within(match_slot(&all->items[i].header, &layout->slots[i]), "tensor '%.120s'",
                         layout->slots[i].name));
    return MU_OK;
}

static void subtract(float *restrict values, const float *restrict base, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] -= base[i];
}

/* What was lost in sending f16 is no change of the client's. */
static void subtract_rounded(float *values, const float *base, size_t count) {
    uint16_t halves[BATCH];
    float rounded[BATCH];
    for (size_t done = 0; done < count; done += BATCH) {
        size_t batch = MU_MIN(count - done, (size_t)BATCH);
        mu_dtype_convert(MU_F32, base + done, MU_F16, halves, batch);
        mu_dtype_convert(MU_F16, halves, MU_F32, rounded, batch);
        subtract(values + done, rounded, batch);
    }
}

static void subtract_base(const mu_flower_offer *offer, size_t part, mu_blob *data) {
    for (mu_span span = {0}; mu_layout_next_span(offer->layout, part, &span);) {
        void *values = data->data + span.offset;
        const void *base = offer->base.blobs[part]->data + span.offset;
        if (mu_flower_dtype(&offer->layout->slots[span.slot]) == MU_F16)
            subtract_rounded(values, base, span.count);
        else
            subtract(values, base, span.count);
    }
}

mu_status mu_flower_read_delta(const mu_flower_result *result, mu_flower_offer *offer,
                               mu_push *push) {
    MU_SCOPED(sources_clear) sources all = {0};
    MU_TRY(open_sources(result, &all));
    MU_TRY(match(&all, offer->layout));
    for (size_t part = 0; part < offer->base.count; part++) {
        MU_SCOPED(mu_blob_drop) mu_blob *data = NULL;
        MU_TRY(read_part(&all, offer->layout, part, &data));
        if (part < mu_layout_parameter_parts(offer->layout))
            subtract_base(offer, part, data);
        mu_blob_drop(&offer->base.blobs[part]);
        MU_TRY(mu_push_add(push, data));
    }
    return MU_OK;
}
