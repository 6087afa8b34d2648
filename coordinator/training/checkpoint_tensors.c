#include "coordinator/training/checkpoint_tensors.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "coordinator/training/layout_json.h"
#include "coordinator/training/stretch.h"
#include "tensor/dtype.h"
#include "tensor/safetensors_writer.h"
#include "tensor/tensor_file.h"

static mu_status add(mu_file_plan *plan, const mu_slot *slot, mu_parts *parts, const char *moment) {
    MU_TRY(MU_RESERVE(plan->tensors, plan->capacity, plan->names.count + 1));
    plan->tensors[plan->names.count] = (mu_planned_tensor){slot, parts};
    return moment ? mu_strings_format(&plan->names, "%s.%s", slot->name, moment)
                  : mu_strings_add(&plan->names, slot->name);
}

mu_status mu_file_plan_weights(const mu_layout *layout, mu_training_state *state,
                               mu_file_plan *out) {
    *out = (mu_file_plan){.layout = layout, .weights = &state->weights};
    for (size_t width = sizeof(uint64_t); width > 0; width /= 2)
        for (size_t i = 0; i < layout->count; i++)
            if (mu_dtype_lookup(mu_slot_held_dtype(&layout->slots[i]))->bytes == width)
                MU_TRY(add(out, &layout->slots[i], &state->weights, NULL));
    return MU_OK;
}

mu_status mu_file_plan_moments(const mu_layout *layout, mu_training_state *state,
                               const char *const names[MU_MOMENTS], mu_file_plan *out) {
    *out = (mu_file_plan){.layout = layout};
    for (size_t moment = 0; moment < MU_MOMENTS; moment++)
        for (size_t i = 0; names[moment] && i < layout->count; i++)
            if (!layout->slots[i].buffer)
                MU_TRY(add(out, &layout->slots[i], &state->moments[moment], names[moment]));
    return MU_OK;
}

void mu_file_plan_clear(mu_file_plan *plan) {
    free(plan->tensors);
    mu_strings_clear(&plan->names);
    *plan = (mu_file_plan){0};
}

static mu_status note_layout(mu_safetensors_writer *writer, const mu_layout *layout) {
    MU_SCOPED(json_t_drop) json_t *list = mu_layout_to_json(layout);
    MU_SCOPED(mu_free_drop) char *text = json_dumps(list, JSON_COMPACT);
    MU_TRY(mu_allocated(text));
    return mu_safetensors_annotate(writer, MU_LAYOUT_METADATA, text);
}

static mu_status write_header(const mu_file_plan *plan, mu_safetensors_writer *writer) {
    /* transformers refuses a file that has metadata and lacks this. */
    MU_TRY(mu_safetensors_annotate(writer, "format", "pt"));
    if (plan->weights)
        MU_TRY(note_layout(writer, plan->layout));
    for (size_t i = 0; i < plan->names.count; i++) {
        mu_tensor tensor = mu_slot_tensor(plan->tensors[i].slot);
        tensor.name = plan->names.items[i];
        tensor.dtype = mu_slot_held_dtype(plan->tensors[i].slot);
        MU_TRY(mu_safetensors_declare(writer, &tensor));
    }
    return mu_safetensors_begin(writer);
}

static mu_status write_tensor(const mu_layout *layout, const mu_planned_tensor *tensor,
                              mu_safetensors_writer *writer) {
    for (mu_stretch at = {0}; mu_slot_next_stretch(layout, tensor->slot, &at);) {
        MU_TRY(mu_safetensors_write(writer, mu_stretch_bytes(&at, tensor->parts), at.size));
        /* Parameters, unlike buffers, are written in the order in which they lie. */
        mu_blob **blob = &tensor->parts->blobs[at.part];
        if (!tensor->slot->buffer && at.offset + at.size == (*blob)->size)
            mu_blob_drop(blob);
    }
    return MU_OK;
}

mu_status mu_file_plan_write(const mu_file_plan *plan, int fd, mu_file_seal *out) {
    MU_SCOPED(mu_safetensors_writer_drop) mu_safetensors_writer *writer = NULL;
    MU_TRY(mu_safetensors_writer_create(fd, &writer));
    MU_TRY(write_header(plan, writer));
    for (size_t i = 0; i < plan->names.count; i++)
        MU_TRY(write_tensor(plan->layout, &plan->tensors[i], writer));
    return mu_safetensors_finish(writer, out);
}

/* Checks that the file ends with the plan's tensors, in order, and finds where they start. */
static mu_status match_header(const mu_file_plan *plan, const mu_tensor_file *file,
                              uint64_t *start) {
    *start = file->size;
    for (size_t i = plan->names.count; i-- > 0;) {
        const mu_stored_tensor *stored = mu_tensor_file_find(file, plan->names.items[i]);
        if (!mu_stored_tensor_fits(stored, plan->tensors[i].slot) ||
            stored->offset + stored->bytes != *start)
            return MU_ERROR(MU_DATA_LOSS, "tensor '%.120s' is missing, altered or out of place",
                            plan->names.items[i]);
        *start = stored->offset;
    }
    if (file->count != plan->names.count)
        return MU_ERROR(MU_DATA_LOSS, "it has tensors that the checkpoint does not list");
    return MU_OK;
}

typedef struct cursor {
    int fd;
    uint64_t offset;
    mu_hasher *hasher;
} cursor;

static mu_status take(cursor *from, size_t size, void *out) {
    MU_TRY(mu_file_read_at(from->fd, from->offset, size, out));
    mu_hasher_add(from->hasher, out, size);
    from->offset += size;
    return MU_OK;
}

static mu_status pass_over(cursor *from, size_t size) {
    MU_SCOPED(mu_free_drop) char *bytes = NULL;
    MU_TRY(MU_NEW_ARRAY(bytes, size));
    return take(from, size, bytes);
}

static mu_status read_tensor(const mu_file_plan *plan, const mu_planned_tensor *tensor,
                             cursor *from) {
    const mu_layout *layout = plan->layout;
    size_t parts = plan->weights ? mu_layout_parts(layout) : mu_layout_parameter_parts(layout);
    if (!tensor->parts->blobs)
        MU_TRY(mu_parts_prepare(layout, parts, tensor->parts));
    for (mu_stretch at = {0}; mu_slot_next_stretch(layout, tensor->slot, &at);)
        MU_TRY(take(from, at.size, mu_stretch_bytes(&at, tensor->parts)));
    return MU_OK;
}

mu_status mu_file_plan_read(const mu_file_plan *plan, const char *path, const mu_file_seal *seal) {
    MU_SCOPED(mu_tensor_file_clear) mu_tensor_file file = MU_NO_TENSOR_FILE;
    MU_TRY(mu_file_open(path, &file.fd, &file.size));
    if (file.size != seal->size)
        return MU_ERROR(MU_DATA_LOSS, "it has %" PRIu64 " bytes, and was written with %" PRIu64,
                        file.size, seal->size);
    uint64_t header_bytes = 0;
    MU_TRY(mu_tensor_file_scan(&file));
    MU_TRY(match_header(plan, &file, &header_bytes));

    MU_SCOPED(mu_hasher_drop) mu_hasher *hasher = NULL;
    MU_TRY(mu_hasher_create(&hasher));
    cursor from = {file.fd, 0, hasher};
    MU_TRY(pass_over(&from, (size_t)header_bytes));
    for (size_t i = 0; i < plan->names.count; i++)
        MU_TRY(read_tensor(plan, &plan->tensors[i], &from));
    if (!mu_text_equal(mu_hasher_checksum(hasher).text, seal->checksum.text))
        return MU_ERROR(MU_DATA_LOSS, "its checksum does not match");
    return MU_OK;
}
