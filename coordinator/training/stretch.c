#include "coordinator/training/stretch.h"

#include <string.h>

#include "base/machine.h"
#include "base/text.h"

bool mu_slot_next_stretch(const mu_layout *layout, const mu_slot *slot, mu_stretch *stretch) {
    uint64_t done = stretch->done + stretch->size;
    uint64_t left = mu_slot_held_bytes(slot) - done;
    size_t first_part = slot->buffer ? mu_layout_parameter_parts(layout) : 0;
    size_t part = first_part + (size_t)((slot->offset + done) / MU_PART_BYTES);
    size_t offset = (size_t)((slot->offset + done) % MU_PART_BYTES);
    *stretch = (mu_stretch){done, part, offset, (size_t)MU_MIN(left, MU_PART_BYTES - offset)};
    return left > 0;
}

mu_status mu_parts_prepare(const mu_layout *layout, size_t count, mu_parts *out) {
    uint64_t memory = mu_machine_memory();
    if (mu_layout_bytes(layout) > memory)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "the model takes %s, and this machine has %s",
                        mu_format_bytes(mu_layout_bytes(layout)).text,
                        mu_format_bytes(memory).text);
    MU_TRY(mu_parts_create(count, out));
    for (size_t part = 0; part < count; part++) {
        MU_TRY(mu_blob_create(mu_layout_part_bytes(layout, part), &out->blobs[part]));
        /* No stretch covers the padding between buffers. */
        if (part >= mu_layout_parameter_parts(layout))
            memset(out->blobs[part]->data, 0, out->blobs[part]->size);
    }
    return MU_OK;
}
