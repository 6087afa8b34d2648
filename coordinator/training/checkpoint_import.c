#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "coordinator/training/checkpoint.h"
#include "coordinator/training/layout_json.h"
#include "coordinator/training/stretch.h"
#include "tensor/dtype.h"
#include "tensor/tensor_file.h"

bool mu_is_buffer_name(const mu_run_settings *settings, const char *name) {
    const char *dot = strrchr(name, '.');
    const char *last = dot ? dot + 1 : name;
    if (mu_text_equal(last, "running_mean") || mu_text_equal(last, "running_var"))
        return true;
    for (size_t i = 0; i < settings->buffer_count; i++)
        if (mu_text_equal(settings->buffers[i], name) ||
            fnmatch(settings->buffers[i], name, 0) == 0)
            return true;
    return false;
}

static bool describes(const mu_layout *layout, const mu_tensor_file *file) {
    for (size_t i = 0; i < layout->count; i++)
        if (!mu_stored_tensor_fits(mu_tensor_file_find(file, layout->slots[i].name),
                                   &layout->slots[i]))
            return false;
    return layout->count == file->count;
}

/* Leaves `out` empty unless the file lists its tensors, and truly: a tool that edits them may carry
 * the metadata over as it was. */
static mu_status read_noted_layout(const mu_tensor_file *file, mu_layout *out) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_safetensors_read_metadata(file->fd, file->size, MU_LAYOUT_METADATA, &text));
    if (!text)
        return MU_OK;
    MU_SCOPED(json_t_drop) json_t *list = NULL;
    mu_status status = mu_json_parse(text, strlen(text), &list);
    if (!mu_failed(status))
        status = mu_layout_from_json(list, out);
    if (mu_failed(status) || !describes(out, file))
        mu_layout_clear(out);
    return status.code == MU_RESOURCE_EXHAUSTED ? status : MU_OK;
}

static mu_status describe(const mu_stored_tensor *stored, mu_tensor *out) {
    mu_dtype dtype = mu_safetensors_dtype(stored->dtype);
    if (dtype == MU_DTYPE_NONE)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "tensor '%.120s' is of %.20s, which cannot be trained; convert it to F32, "
                        "F16 or BF16",
                        stored->name, stored->dtype);
    *out = (mu_tensor){stored->name, dtype, stored->rank, stored->shape, NULL, false};
    return MU_OK;
}

static mu_status lay_out(const mu_tensor_file *file, const mu_run_settings *settings,
                         mu_layout *out) {
    MU_SCOPED(mu_layout_clear) mu_layout noted = {0};
    MU_TRY(read_noted_layout(file, &noted));
    for (size_t i = 0; i < file->count; i++) {
        mu_tensor tensor;
        if (noted.count > 0)
            tensor = mu_slot_tensor(&noted.slots[i]);
        else
            MU_TRY(describe(&file->tensors[i], &tensor));
        tensor.buffer |= mu_is_buffer_name(settings, tensor.name);
        MU_TRY(mu_layout_add(out, &tensor));
    }
    return mu_layout_check(out);
}

/* `scratch` has room for a part's values as f64. */
static mu_status read_tensor(const mu_tensor_file *file, const mu_slot *slot, void *scratch,
                             mu_saved_run *out) {
    const mu_stored_tensor *stored = mu_tensor_file_find(file, slot->name);
    mu_dtype from = mu_dtype_named(stored->dtype);
    mu_dtype to = mu_slot_held_dtype(slot);
    uint64_t offset = stored->offset;
    for (mu_stretch at = {0}; mu_slot_next_stretch(&out->layout, slot, &at);) {
        void *values = mu_stretch_bytes(&at, &out->state.weights);
        size_t count = at.size / mu_dtype_lookup(to)->bytes;
        size_t size = count * mu_dtype_lookup(from)->bytes;
        MU_TRY(mu_file_read_at(file->fd, offset, size, from == to ? values : scratch));
        if (from != to)
            mu_dtype_convert(from, scratch, to, values, count);
        offset += size;
    }
    return MU_OK;
}

mu_status mu_saved_run_import(const char *path, const mu_run_settings *settings,
                              mu_saved_run *out) {
    MU_SCOPED(mu_tensor_file_clear) mu_tensor_file file = MU_NO_TENSOR_FILE;
    MU_TRY(mu_path_format(&out->path, "%s", path));
    MU_TRY(mu_file_open(path, &file.fd, &file.size));
    MU_TRY(mu_tensor_file_scan(&file));
    MU_TRY(lay_out(&file, settings, &out->layout));
    MU_TRY(mu_parts_prepare(&out->layout, mu_layout_parts(&out->layout), &out->state.weights));
    MU_SCOPED(mu_free_drop) double *scratch = NULL;
    MU_TRY(MU_NEW_ARRAY(scratch, MU_PART_VALUES));
    for (size_t i = 0; i < out->layout.count; i++)
        MU_TRY(read_tensor(&file, &out->layout.slots[i], scratch, out));
    return MU_OK;
}
