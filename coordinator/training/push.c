#include "coordinator/training/push.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "tensor/dtype.h"
#include "tensor/finite.h"

typedef struct stored_part {
    size_t size;
    bool spilled;
    uint64_t offset;      /* in the file, if spilled */
    mu_blob *blob;        /* if not */
    mu_gradient gradient; /* of the blob, for parameters */
} stored_part;

struct mu_push {
    const mu_layout *layout;
    mu_compression compression;
    mu_push_room *room;
    uint64_t held_bytes;
    int file; /* -1 until a part is spilled */
    uint64_t file_bytes;
    stored_part *parts;
    size_t count;
};

static size_t values_in(const mu_layout *layout, size_t part) {
    return mu_layout_part_bytes(layout, part) / sizeof(float);
}

static mu_status blame(mu_status flaw, const mu_slot *slot, uint64_t index) {
    return mu_within(flaw, "tensor '%.120s', value %" PRIu64, slot->name, index);
}

/* The tensor that has the value at `place` in a part of the parameters. */
static mu_span span_at(const mu_layout *layout, size_t part, size_t place) {
    mu_span span = {0};
    while (mu_layout_next_span(layout, part, &span))
        if (place < span.offset / sizeof(float) + span.count)
            break;
    return span;
}

static mu_status blame_part(mu_status flaw, const mu_layout *layout, size_t part) {
    mu_span first = span_at(layout, part, 0);
    return mu_within(flaw, "part %zu, which starts in tensor '%.120s'", part,
                     layout->slots[first.slot].name);
}

static mu_status check_span(const mu_slot *slot, const mu_span *span, const unsigned char *part) {
    mu_dtype dtype = mu_slot_held_dtype(slot);
    if (mu_dtype_lookup(dtype)->integer)
        return MU_OK;
    size_t found = mu_find_nonfinite(dtype, part + span->offset, span->count);
    if (found == span->count)
        return MU_OK;
    return blame(MU_ERROR(MU_INVALID_ARGUMENT, "it holds NaN or infinity"), slot,
                 span->first + found);
}

mu_status mu_weights_check_part(const mu_layout *layout, size_t part, const mu_blob *data) {
    if (part >= mu_layout_parts(layout))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the model has only %zu parts",
                        mu_layout_parts(layout));
    size_t wanted = mu_layout_part_bytes(layout, part);
    if (!data || data->size != wanted)
        return blame_part(MU_ERROR(MU_INVALID_ARGUMENT, "it has %zu bytes, but its values take %zu",
                                   mu_blob_size(data), wanted),
                          layout, part);
    for (mu_span span = {0}; mu_layout_next_span(layout, part, &span);)
        MU_TRY(check_span(&layout->slots[span.slot], &span, data->data));
    return MU_OK;
}

static mu_status check_gradient(const mu_push *push, mu_blob *data, mu_gradient *out) {
    const mu_layout *layout = push->layout;
    mu_status status = mu_gradient_open(push->compression, mu_blob_data(data), mu_blob_size(data),
                                        values_in(layout, push->count), out);
    if (mu_failed(status))
        return blame_part(status, layout, push->count);
    size_t place = 0;
    status = mu_gradient_check(out, &place);
    if (!mu_failed(status))
        return MU_OK;
    mu_span span = span_at(layout, push->count, place);
    return blame(status, &layout->slots[span.slot],
                 span.first + place - span.offset / sizeof(float));
}

mu_status mu_push_create(const mu_layout *layout, mu_compression compression, mu_push_room *room,
                         mu_push **out) {
    if (!mu_compression_name(compression))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a compression", (int)compression);
    MU_SCOPED(mu_push_drop) mu_push *push = NULL;
    MU_TRY(MU_NEW(push));
    *push = (mu_push){.layout = layout, .compression = compression, .room = room, .file = -1};
    MU_TRY(MU_NEW_ARRAY(push->parts, mu_layout_parts(layout)));
    *out = MU_TAKE(push);
    return MU_OK;
}

void mu_push_destroy(mu_push *push) {
    for (size_t i = 0; i < push->count; i++)
        mu_blob_release(push->parts[i].blob);
    atomic_fetch_sub(&push->room->used, push->held_bytes);
    mu_fd_drop(&push->file);
    free(push->parts);
    free(push);
}

static bool hold(mu_push *push, mu_blob *data, uint64_t limit, stored_part *out) {
    uint64_t used = atomic_load(&push->room->used);
    do {
        if (out->size > 0 && used + out->size > limit)
            return false;
    } while (!atomic_compare_exchange_weak(&push->room->used, &used, used + out->size));
    out->blob = mu_blob_share(data);
    push->held_bytes += out->size;
    return true;
}

static mu_status open_nameless(const char *folder, int *out) {
    if ((*out = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) >= 0)
        return MU_OK;
    /* Not every file system has O_TMPFILE. */
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/.push.XXXXXX", folder));
    if ((*out = mkostemp(path.text, O_CLOEXEC)) < 0)
        return MU_ERRNO(errno, "cannot make a file");
    unlink(path.text);
    return MU_OK;
}

static mu_status spill(mu_push *push, mu_blob *data, stored_part *out) {
    if (push->file < 0)
        MU_TRY(open_nameless(push->room->folder, &push->file));
    MU_TRY(mu_file_write_at(push->file, push->file_bytes, out->size, mu_blob_data(data)));
    *out = (stored_part){.size = out->size, .spilled = true, .offset = push->file_bytes};
    push->file_bytes += out->size;
    return MU_OK;
}

mu_status mu_push_add(mu_push *push, mu_blob *part) {
    stored_part stored = {.size = mu_blob_size(part)};
    if (push->count < mu_layout_parameter_parts(push->layout))
        MU_TRY(check_gradient(push, part, &stored.gradient));
    else
        MU_TRY(mu_weights_check_part(push->layout, push->count, part));
    const mu_push_room *room = push->room;
    mu_status status = hold(push, part, room->limit, &stored) ? MU_OK : spill(push, part, &stored);
    if (mu_failed(status) && !hold(push, part, room->last_resort, &stored))
        return mu_within(status, "the memory for pushes is full, and this one cannot wait in %s",
                         room->folder);
    push->parts[push->count++] = stored;
    return MU_OK;
}

bool mu_push_is_whole(const mu_push *push) {
    return push->count == mu_layout_parts(push->layout);
}

const mu_gradient *mu_push_held_gradient(const mu_push *push, size_t part) {
    return push->parts[part].spilled ? NULL : &push->parts[part].gradient;
}

mu_status mu_push_read_gradient(const mu_push *push, size_t part, void *scratch, mu_gradient *out) {
    const stored_part *stored = &push->parts[part];
    if (!stored->spilled) {
        *out = stored->gradient;
        return MU_OK;
    }
    const void *bytes = NULL;
    MU_TRY(mu_push_read(push, part, 0, stored->size, scratch, &bytes));
    return mu_gradient_open(push->compression, bytes, stored->size, values_in(push->layout, part),
                            out);
}

mu_status mu_push_read(const mu_push *push, size_t part, size_t offset, size_t size, void *scratch,
                       const void **out) {
    const stored_part *stored = &push->parts[part];
    *out = stored->spilled ? scratch : stored->blob->data + offset;
    if (!stored->spilled)
        return MU_OK;
    return mu_within(mu_file_read_at(push->file, stored->offset + offset, size, scratch),
                     "cannot read back a push that waited in %s", push->room->folder);
}
