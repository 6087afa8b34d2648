#include "coordinator/compat/flower_offer.h"

#include "base/text.h"

/* At most, for each array: its header and its framing. */
#define ARRAY_OVERHEAD (sizeof(mu_npy_header))

mu_dtype mu_flower_dtype(const mu_slot *slot) {
    return mu_npy_has_dtype(slot->dtype) ? slot->dtype : MU_F32;
}

static bool is_converted(const mu_slot *slot) {
    return mu_flower_dtype(slot) != mu_slot_held_dtype(slot);
}

static mu_flower_array array_of(const mu_flower_offer *offer, size_t index) {
    const mu_slot *slot = &offer->layout->slots[index];
    mu_flower_array array = {
        .dtype = mu_flower_dtype(slot), .rank = slot->rank, .shape = slot->shape};
    array.bytes = slot->count * mu_dtype_lookup(array.dtype)->bytes;
    if (is_converted(slot)) {
        array.blobs = &offer->converted.blobs[index];
        return array;
    }
    size_t first_part = slot->buffer ? mu_layout_parameter_parts(offer->layout) : 0;
    array.blobs = &offer->base.blobs[first_part + slot->offset / MU_PART_BYTES];
    array.offset = slot->offset % MU_PART_BYTES;
    return array;
}

mu_status mu_flower_offer_make(const mu_layout *layout, const mu_parts *weights,
                               mu_flower_offer *out) {
    *out = (mu_flower_offer){.layout = layout};
    MU_TRY(mu_parts_share(weights, &out->base));
    MU_TRY(MU_NEW_ARRAY(out->arrays, layout->count));
    MU_TRY(mu_parts_create(layout->count, &out->converted));
    for (size_t i = 0; i < layout->count; i++) {
        out->arrays[i] = array_of(out, i);
        out->bytes += out->arrays[i].bytes;
    }
    if (out->bytes + layout->count * ARRAY_OVERHEAD > MU_MAX_FLOWER_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the model takes %s, and Flower's protocol carries less than 2 GiB",
                        mu_format_bytes(out->bytes).text);
    return MU_OK;
}

bool mu_flower_offer_needs_converting(const mu_flower_offer *offer) {
    for (size_t i = 0; i < offer->layout->count; i++)
        if (is_converted(&offer->layout->slots[i]))
            return true;
    return false;
}

static void convert_part(const mu_flower_offer *offer, size_t part) {
    for (mu_span span = {0}; mu_layout_next_span(offer->layout, part, &span);) {
        mu_blob *values = offer->converted.blobs[span.slot];
        mu_dtype dtype = offer->arrays[span.slot].dtype;
        if (values)
            mu_dtype_convert(mu_slot_held_dtype(&offer->layout->slots[span.slot]),
                             offer->base.blobs[part]->data + span.offset, dtype,
                             values->data + span.first * mu_dtype_lookup(dtype)->bytes, span.count);
    }
}

mu_status mu_flower_offer_convert(mu_flower_offer *offer) {
    for (size_t i = 0; i < offer->layout->count; i++)
        if (is_converted(&offer->layout->slots[i]))
            MU_TRY(mu_blob_create(offer->arrays[i].bytes, &offer->converted.blobs[i]));
    for (size_t part = 0; part < offer->base.count; part++)
        convert_part(offer, part);
    return MU_OK;
}

void mu_flower_offer_drop_arrays(mu_flower_offer *offer) {
    free(MU_TAKE(offer->arrays));
    mu_parts_clear(&offer->converted);
}

void mu_flower_offer_clear(mu_flower_offer *offer) {
    mu_flower_offer_drop_arrays(offer);
    mu_parts_clear(&offer->base);
}
