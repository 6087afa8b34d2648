#include "client/training/replica.h"

mu_status mu_replica_init(const mu_tensor *tensors, size_t count, mu_replica *out) {
    MU_TRY(mu_layout_of_tensors(tensors, count, &out->own));
    MU_TRY(MU_NEW_ARRAY(out->own_arrays, count));
    MU_TRY(MU_NEW_ARRAY(out->order, count));
    MU_TRY(MU_NEW_ARRAY(out->arrays, count));
    MU_TRY(MU_NEW_ARRAY(out->gradients, count));
    for (size_t i = 0; i < count; i++)
        out->own_arrays[i] = tensors[i].data;
    return MU_OK;
}

void mu_replica_clear(mu_replica *replica) {
    mu_layout_clear(&replica->own);
    mu_layout_clear(&replica->layout);
    free(replica->own_arrays);
    free(replica->order);
    free(replica->arrays);
    free(replica->gradients);
    free(replica->base);
    *replica = (mu_replica){0};
}

mu_status mu_replica_follow(mu_replica *replica, const mu_layout *model, bool deltas) {
    mu_layout_clear(&replica->layout);
    free(MU_TAKE(replica->base));
    MU_TRY(mu_layout_match(model, &replica->own, replica->order));
    for (size_t i = 0; i < model->count; i++) {
        mu_tensor tensor = mu_slot_tensor(&replica->own.slots[replica->order[i]]);
        tensor.buffer = model->slots[i].buffer;
        MU_TRY(mu_layout_add(&replica->layout, &tensor));
        replica->arrays[i] = replica->own_arrays[replica->order[i]];
    }
    return deltas ? MU_NEW_ARRAY(replica->base, replica->layout.parameters) : MU_OK;
}

void mu_replica_fill(mu_replica *replica, size_t part, const void *bytes) {
    const mu_layout *layout = &replica->layout;
    mu_layout_unpack(layout, part, bytes, replica->arrays);
    /* Read back from the tensors, so that rounding to their types is not taken for training. */
    if (replica->base && part < mu_layout_parameter_parts(layout))
        mu_layout_pack(layout, part, replica->arrays, replica->base + part * MU_PART_VALUES);
}

mu_raw_push mu_replica_weights(const mu_replica *replica) {
    return (mu_raw_push){&replica->layout, replica->arrays, NULL};
}

mu_raw_push mu_replica_push(mu_replica *replica, const void *const *gradients) {
    if (!gradients)
        return (mu_raw_push){&replica->layout, replica->arrays, replica->base};
    for (size_t i = 0; i < replica->layout.count; i++)
        replica->gradients[i] = replica->layout.slots[i].buffer
                                    ? replica->arrays[i]
                                    : (void *)gradients[replica->order[i]];
    return (mu_raw_push){&replica->layout, replica->gradients, NULL};
}

void mu_raw_push_pack(const mu_raw_push *raw, size_t part, void *out) {
    mu_layout_pack(raw->layout, part, raw->arrays, out);
    if (!raw->base || part >= mu_layout_parameter_parts(raw->layout))
        return;
    float *values = out;
    const float *base = raw->base + part * MU_PART_VALUES;
    size_t count = mu_layout_part_bytes(raw->layout, part) / sizeof *values;
    for (size_t i = 0; i < count; i++)
        values[i] -= base[i];
}
