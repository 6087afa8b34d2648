#include "tensor/tensor_file.h"

#include <string.h>

#include "base/text.h"
#include "tensor/dtype.h"

static mu_status keep(mu_strings *strings, const char **text) {
    MU_TRY(mu_strings_add(strings, *text));
    *text = strings->items[strings->count - 1];
    return MU_OK;
}

static mu_status note(void *context, const mu_stored_tensor *tensor) {
    mu_tensor_file *file = context;
    mu_stored_tensor copy = *tensor;
    MU_TRY(keep(&file->strings, &copy.name));
    MU_TRY(keep(&file->strings, &copy.dtype));
    MU_TRY(MU_RESERVE(file->tensors, file->capacity, file->count + 1));
    file->tensors[file->count++] = copy;
    return MU_OK;
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(((const mu_stored_tensor *)a)->name, ((const mu_stored_tensor *)b)->name);
}

mu_status mu_tensor_file_scan(mu_tensor_file *file) {
    MU_TRY(mu_safetensors_scan(file->fd, file->size, note, file));
    if (file->count > 0)
        qsort(file->tensors, file->count, sizeof *file->tensors, compare_names);
    return MU_OK;
}

void mu_tensor_file_clear(mu_tensor_file *file) {
    mu_fd_drop(&file->fd);
    free(file->tensors);
    mu_strings_clear(&file->strings);
    *file = MU_NO_TENSOR_FILE;
}

const mu_stored_tensor *mu_tensor_file_find(const mu_tensor_file *file, const char *name) {
    const mu_stored_tensor key = {.name = name};
    return file->count ? bsearch(&key, file->tensors, file->count, sizeof key, compare_names)
                       : NULL;
}

bool mu_stored_tensor_fits(const mu_stored_tensor *tensor, const mu_slot *slot) {
    const char *held = mu_dtype_lookup(mu_slot_held_dtype(slot))->safetensors_name;
    return tensor && mu_text_equal(tensor->dtype, held) && tensor->rank == slot->rank &&
           memcmp(tensor->shape, slot->shape, slot->rank * sizeof *slot->shape) == 0;
}
