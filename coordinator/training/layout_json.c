#include "coordinator/training/layout_json.h"

#include "tensor/dtype.h"

static json_t *slot_to_json(const mu_slot *slot) {
    return json_pack("{s:s, s:s, s:o, s:b}", "name", slot->name, "dtype",
                     mu_dtype_lookup(slot->dtype)->safetensors_name, "shape",
                     mu_json_of_sizes(slot->shape, slot->rank), "buffer", slot->buffer);
}

json_t *mu_layout_to_json(const mu_layout *layout) {
    MU_SCOPED(json_t_drop) json_t *list = json_array();
    for (size_t i = 0; i < layout->count; i++)
        if (json_array_append_new(list, slot_to_json(&layout->slots[i])) != 0)
            return NULL;
    return MU_TAKE(list);
}

static mu_status add_slot(json_t *entry, mu_layout *layout) {
    uint64_t shape[MU_MAX_RANK];
    mu_tensor tensor = {.shape = shape};
    const char *dtype = NULL;
    json_t *sizes = NULL;
    int buffer = 0;
    if (json_unpack(entry, "{s:s, s:s, s:o, s:b}", "name", &tensor.name, "dtype", &dtype, "shape",
                    &sizes, "buffer", &buffer) != 0 ||
        !mu_json_take_sizes(sizes, MU_MAX_RANK, shape, &tensor.rank))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "tensor %zu lacks a name, a dtype, a shape or a buffer flag",
                        layout->count);
    tensor.dtype = mu_dtype_named(dtype);
    tensor.buffer = buffer;
    return mu_layout_add(layout, &tensor);
}

mu_status mu_layout_from_json(json_t *list, mu_layout *out) {
    for (size_t i = 0; i < json_array_size(list); i++)
        MU_TRY(add_slot(json_array_get(list, i), out));
    return mu_layout_check(out);
}
