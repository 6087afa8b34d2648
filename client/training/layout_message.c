#include "client/training/layout_message.h"

mu_status mu_layout_to_messages(const mu_layout *layout, mu_messages *out) {
    for (size_t i = 0; i < layout->count; i++) {
        mu_slot *slot = &layout->slots[i];
        mu_pb_tensor_spec spec =
            MU_PB(tensor_spec, .name = slot->name, .dtype = (mu_pb_data_type)slot->dtype,
                  .n_shape = slot->rank, .shape = slot->shape, .buffer = slot->buffer);
        MU_TRY(mu_messages_add(out, &spec.base));
    }
    return MU_OK;
}

mu_status mu_layout_from_messages(mu_pb_tensor_spec *const *specs, size_t count, mu_layout *out) {
    for (size_t i = 0; i < count; i++) {
        const mu_pb_tensor_spec *spec = specs[i];
        MU_TRY(mu_layout_add(out, &(mu_tensor){spec->name, (mu_dtype)spec->dtype, spec->n_shape,
                                               spec->shape, NULL, spec->buffer}));
    }
    return mu_layout_check(out);
}
