#include "tensor/parts.h"

mu_status mu_parts_create(size_t count, mu_parts *out) {
    MU_TRY(mu_allocated(out->blobs = mu_allocate(count, sizeof(mu_blob *))));
    out->count = count;
    return MU_OK;
}

mu_status mu_parts_pack(const mu_layout *layout, void *const *arrays, mu_parts *out) {
    MU_TRY(mu_parts_create(mu_layout_parts(layout), out));
    for (size_t part = 0; part < out->count; part++) {
        MU_TRY(mu_blob_create(mu_layout_part_bytes(layout, part), &out->blobs[part]));
        mu_layout_pack(layout, part, arrays, out->blobs[part]->data);
    }
    return MU_OK;
}

mu_status mu_parts_share(const mu_parts *parts, mu_parts *out) {
    MU_TRY(mu_parts_create(parts->count, out));
    for (size_t part = 0; part < parts->count; part++)
        out->blobs[part] = mu_blob_share(parts->blobs[part]);
    return MU_OK;
}

void mu_parts_clear(mu_parts *parts) {
    for (size_t part = 0; part < parts->count; part++)
        mu_blob_release(parts->blobs[part]);
    free(parts->blobs);
    *parts = (mu_parts){0};
}
