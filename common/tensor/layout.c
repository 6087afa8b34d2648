#include "tensor/layout.h"

#include <string.h>

#include "base/text.h"
#include "tensor/dtype.h"

#define BUFFER_ALIGNMENT 8

/* Far past any machine's memory, and small enough that no sum of sizes overflows. */
#define MAX_VALUES (UINT64_C(1) << 40)

static mu_status describe(const mu_tensor *tensor, mu_slot *out) {
    const mu_dtype_info *type = mu_dtype_lookup(tensor->dtype);
    if (!type || !type->safetensors_name)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its type, number %d, cannot be trained",
                        tensor->dtype);
    if (tensor->rank > MU_MAX_RANK)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it has more than %d dimensions", MU_MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its shape is NULL");
    *out = (mu_slot){.dtype = tensor->dtype,
                     .buffer = tensor->buffer || type->integer,
                     .rank = tensor->rank,
                     .count = 1};
    for (size_t i = 0; i < tensor->rank; i++) {
        out->shape[i] = tensor->shape[i];
        if (out->shape[i] > MAX_VALUES ||
            __builtin_mul_overflow(out->count, out->shape[i], &out->count) ||
            out->count > MAX_VALUES)
            return MU_ERROR(MU_INVALID_ARGUMENT, "it has more than 2^40 values");
    }
    return MU_OK;
}

mu_status mu_layout_add(mu_layout *layout, const mu_tensor *tensor) {
    const char *name = tensor->name ? tensor->name : "";
    if (!*name || strlen(name) > MU_MAX_TENSOR_NAME || !mu_text_is_printable(name) ||
        mu_text_equal(name, MU_SAFETENSORS_METADATA))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "'%.120s' is not a tensor's name: use 1 to %d bytes of UTF-8 with no "
                        "control characters",
                        name, MU_MAX_TENSOR_NAME);
    if (layout->count == MU_MAX_TENSORS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a model has at most %d tensors", MU_MAX_TENSORS);
    mu_slot slot;
    MU_TRY(mu_within(describe(tensor, &slot), "tensor '%.120s'", name));
    MU_TRY(MU_RESERVE(layout->slots, layout->capacity, layout->count + 1));
    MU_TRY(mu_text_format(&slot.name, "%s", name));
    if (slot.buffer) {
        slot.offset = layout->buffer_bytes;
        layout->buffer_bytes += mu_round_up(mu_slot_held_bytes(&slot), BUFFER_ALIGNMENT);
    } else {
        slot.offset = layout->parameters * sizeof(float);
        layout->parameters += slot.count;
    }
    layout->slots[layout->count++] = slot;
    return MU_OK;
}

mu_status mu_layout_of_tensors(const mu_tensor *tensors, size_t count, mu_layout *out) {
    if (count > 0 && !tensors)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the array of tensors is NULL");
    for (size_t i = 0; i < count; i++) {
        MU_TRY(mu_layout_add(out, &tensors[i]));
        if (out->slots[i].count > 0 && !tensors[i].data)
            return MU_ERROR(MU_INVALID_ARGUMENT, "the data of tensor '%.120s' is NULL",
                            tensors[i].name);
    }
    return mu_layout_check(out);
}

void mu_layout_clear(mu_layout *layout) {
    for (size_t i = 0; i < layout->count; i++)
        free(layout->slots[i].name);
    free(layout->slots);
    *layout = (mu_layout){0};
}

typedef struct named {
    const char *name;
    size_t slot;
} named;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

static mu_status sort_by_name(const mu_layout *layout, named **out) {
    MU_TRY(MU_NEW_ARRAY(*out, layout->count));
    for (size_t i = 0; i < layout->count; i++)
        (*out)[i] = (named){layout->slots[i].name, i};
    qsort(*out, layout->count, sizeof **out, compare_names);
    return MU_OK;
}

mu_status mu_layout_check(const mu_layout *layout) {
    if (mu_layout_bytes(layout) == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the model has no values");
    MU_SCOPED(mu_free_drop) named *sorted = NULL;
    MU_TRY(sort_by_name(layout, &sorted));
    for (size_t i = 1; i < layout->count; i++)
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            return MU_ERROR(MU_INVALID_ARGUMENT, "two tensors are named '%.120s'", sorted[i].name);
    return MU_OK;
}

static mu_status match_slot(const mu_slot *model, const mu_slot *own) {
    if (model->rank != own->rank || memcmp(model->shape, own->shape, sizeof own->shape) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it has the shape %s, and the run's has %s",
                        mu_format_shape(own->shape, own->rank).text,
                        mu_format_shape(model->shape, model->rank).text);
    if (own->buffer && !model->buffer)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it is a buffer, which the run would optimise; name it with --buffer when "
                        "the run is made");
    if (model->buffer && model->dtype != own->dtype)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is a buffer of %s, and the run's is of %s",
                        mu_dtype_lookup(own->dtype)->name, mu_dtype_lookup(model->dtype)->name);
    return MU_OK;
}

mu_status mu_layout_match(const mu_layout *model, const mu_layout *own, size_t *order) {
    MU_SCOPED(mu_free_drop) named *wanted = NULL;
    MU_SCOPED(mu_free_drop) named *given = NULL;
    MU_TRY(sort_by_name(model, &wanted));
    MU_TRY(sort_by_name(own, &given));
    for (size_t i = 0; i < MU_MAX(model->count, own->count); i++) {
        if (i == own->count || (i < model->count && compare_names(&wanted[i], &given[i]) < 0))
            return MU_ERROR(MU_INVALID_ARGUMENT, "it lacks the run's tensor '%.120s'",
                            wanted[i].name);
        if (i == model->count || compare_names(&wanted[i], &given[i]) > 0)
            return MU_ERROR(MU_INVALID_ARGUMENT, "the run has no tensor '%.120s'", given[i].name);
        MU_TRY(mu_within(match_slot(&model->slots[wanted[i].slot], &own->slots[given[i].slot]),
                         "tensor '%.120s'", given[i].name));
        if (order)
            order[wanted[i].slot] = given[i].slot;
    }
    return MU_OK;
}

mu_tensor mu_slot_tensor(const mu_slot *slot) {
    return (mu_tensor){slot->name, slot->dtype, slot->rank, slot->shape, NULL, slot->buffer};
}

mu_dtype mu_slot_held_dtype(const mu_slot *slot) {
    return slot->buffer ? slot->dtype : MU_F32;
}

static size_t held_width(const mu_slot *slot) {
    return mu_dtype_lookup(mu_slot_held_dtype(slot))->bytes;
}

uint64_t mu_slot_held_bytes(const mu_slot *slot) {
    return slot->count * held_width(slot);
}

static size_t parts_of(uint64_t bytes) {
    return mu_divide_up(bytes, MU_PART_BYTES);
}

size_t mu_layout_parameter_parts(const mu_layout *layout) {
    return parts_of(layout->parameters * sizeof(float));
}

size_t mu_layout_parts(const mu_layout *layout) {
    return mu_layout_parameter_parts(layout) + parts_of(layout->buffer_bytes);
}

uint64_t mu_layout_bytes(const mu_layout *layout) {
    return layout->parameters * sizeof(float) + layout->buffer_bytes;
}

/* The bytes of a part, among the parameters or among the buffers. */
typedef struct extent {
    bool buffer;
    uint64_t begin, end;
} extent;

static extent extent_of(const mu_layout *layout, size_t part) {
    size_t first_buffer = mu_layout_parameter_parts(layout);
    bool buffer = part >= first_buffer;
    uint64_t begin = (uint64_t)(buffer ? part - first_buffer : part) * MU_PART_BYTES;
    uint64_t total = buffer ? layout->buffer_bytes : layout->parameters * sizeof(float);
    return (extent){buffer, begin, MU_MIN(begin + MU_PART_BYTES, total)};
}

size_t mu_layout_part_bytes(const mu_layout *layout, size_t part) {
    extent place = extent_of(layout, part);
    return (size_t)(place.end - place.begin);
}

bool mu_layout_next_span(const mu_layout *layout, size_t part, mu_span *span) {
    extent place = extent_of(layout, part);
    for (size_t i = span->count ? span->slot + 1 : 0; i < layout->count; i++) {
        const mu_slot *slot = &layout->slots[i];
        if (slot->buffer != place.buffer)
            continue;
        if (slot->offset >= place.end)
            break;
        uint64_t begin = MU_MAX(slot->offset, place.begin);
        uint64_t end = MU_MIN(slot->offset + mu_slot_held_bytes(slot), place.end);
        if (begin >= end)
            continue;
        size_t width = held_width(slot);
        *span = (mu_span){i, (begin - slot->offset) / width, (size_t)(end - begin) / width,
                          (size_t)(begin - place.begin)};
        return true;
    }
    return false;
}

static void *values_of(const mu_slot *slot, void *array, const mu_span *span) {
    return (char *)array + span->first * mu_dtype_lookup(slot->dtype)->bytes;
}

void mu_layout_pack(const mu_layout *layout, size_t part, void *const *arrays, void *out) {
    char *bytes = out;
    size_t filled = 0;
    for (mu_span span = {0}; mu_layout_next_span(layout, part, &span);) {
        const mu_slot *slot = &layout->slots[span.slot];
        if (!arrays[span.slot])
            continue;
        memset(bytes + filled, 0, span.offset - filled);
        mu_dtype_convert(slot->dtype, values_of(slot, arrays[span.slot], &span),
                         mu_slot_held_dtype(slot), bytes + span.offset, span.count);
        filled = span.offset + span.count * held_width(slot);
    }
    memset(bytes + filled, 0, mu_layout_part_bytes(layout, part) - filled);
}

void mu_layout_unpack(const mu_layout *layout, size_t part, const void *bytes,
                      void *const *arrays) {
    for (mu_span span = {0}; mu_layout_next_span(layout, part, &span);) {
        const mu_slot *slot = &layout->slots[span.slot];
        if (arrays[span.slot])
            mu_dtype_convert(mu_slot_held_dtype(slot), (const char *)bytes + span.offset,
                             slot->dtype, values_of(slot, arrays[span.slot], &span), span.count);
    }
}
