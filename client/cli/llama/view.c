#include "client/cli/llama/view.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "client/cli/checkpoint.h"
#include "client/llama/mark.h"
#include "tensor/family.h"
#include "tensor/gguf_writer.h"

/* Out of the way of a shell's redirections. */
enum {
    FIRST_DESCRIPTOR = 100
};

/* GGUF's numbers for q1_0, q4_0 and f16: the smallest types, for rows of ever fewer factors of two.
 */
static const uint32_t small_types[] = {41, 2, 1};

mu_status mu_view_open(const char *path, mu_view *out) {
    uint64_t size = 0;
    if (mu_path_exists(path) && !mu_path_is_folder(path)) {
        MU_TRY(mu_file_open(path, &out->parts[0], &size));
        mu_status status = mu_stripped_read(out->parts[0], size, &out->stripped);
        MU_SET_TEXT(out->fingerprint, out->stripped.fingerprint);
        if (status.code != MU_NOT_FOUND)
            return mu_within(status, "%s", path);
        close(mu_fd_take(&out->parts[0]));
    }
    MU_TRY(mu_open_local_checkpoint(path, 0, &out->whole));
    MU_SET_TEXT(out->fingerprint, mu_checkpoint_manifest(out->whole)->fingerprint);
    return mu_strip_check(out->whole);
}

void mu_view_close(mu_view *view) {
    mu_checkpoint_drop(&view->whole);
    mu_stripped_clear(&view->stripped);
    mu_fd_drop(&view->parts[0]);
    mu_fd_drop(&view->parts[1]);
}

/* On a disk, and not in TMPDIR, which is often memory. */
static mu_status strip_whole(mu_view *view, const char *folder) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/stripped-XXXXXX", folder));
    if ((view->parts[0] = mkostemp(path.text, O_CLOEXEC)) < 0 || unlink(path.text) != 0)
        return MU_ERRNO(errno, "cannot make a file in %s", folder);
    MU_TRY(mu_strip_write(view->whole, view->parts[0], folder));
    return mu_stripped_read(view->parts[0], (uint64_t)lseek(view->parts[0], 0, SEEK_END),
                            &view->stripped);
}

/* A bias keeps its type, which llama.cpp checks. */
static mu_status shrink(mu_gguf_tensor *tensor) {
    mu_gguf_tensor smaller = *tensor;
    for (size_t i = 0; mu_text_ends_with(tensor->name, ".weight") && i < MU_COUNT(small_types);
         i++) {
        smaller.type = small_types[i];
        if (!mu_failed(mu_gguf_measure(&smaller)) && smaller.bytes >= sizeof(mu_llama_mark) &&
            smaller.bytes < tensor->bytes)
            *tensor = smaller;
    }
    if (tensor->bytes < sizeof(mu_llama_mark))
        return MU_ERROR(MU_UNIMPLEMENTED, "%s is too small to be worth a cluster", tensor->name);
    return MU_OK;
}

static mu_status make_stand_ins(mu_view *view, const char *model) {
    mu_gguf *experts = &view->stripped.experts;
    MU_SCOPED(mu_gguf_writer_clear) mu_gguf_writer writer = {0};
    MU_TRY(mu_gguf_writer_number_part(&writer, 1, 2, view->stripped.kept + experts->tensor_count));
    for (size_t i = 0; i < experts->tensor_count; i++) {
        MU_TRY(shrink(&experts->tensors[i]));
        MU_TRY(
            mu_gguf_writer_add_tensor(&writer, &experts->tensors[i], &experts->tensors[i].offset));
    }
    uint64_t data_start = 0;
    if ((view->parts[1] = memfd_create("muster-stand-ins", MFD_CLOEXEC)) < 0)
        return MU_ERRNO(errno, "cannot make a file in memory");
    MU_TRY(mu_gguf_writer_start_file(&writer, view->parts[1], &data_start));
    mu_llama_mark mark = {MU_LLAMA_MAGIC, .tensors = (uint32_t)experts->tensor_count};
    MU_SET_TEXT(mark.fingerprint, view->fingerprint);
    MU_SET_TEXT(mark.model, model);
    for (size_t i = 0; i < experts->tensor_count; i++)
        MU_TRY(mu_file_write_at(view->parts[1], data_start + experts->tensors[i].offset,
                                sizeof mark, &mark));
    return MU_OK;
}

static mu_status share_link(const char *target, const char *path) {
    char found[32] = "";
    if (symlink(target, path) != 0 && errno != EEXIST)
        return MU_ERRNO(errno, "cannot make %s", path);
    if (readlink(path, found, sizeof found - 1) < 0 || !mu_text_equal(found, target))
        return MU_ERROR(MU_ALREADY_EXISTS, "%s should be a link to %s: delete it", path, target);
    return MU_OK;
}

/* llama.cpp finds the second part by its name, so both get links. Those lead to descriptors of
 * whichever process follows them, and so all launches share them and none has anything to clean up.
 */
static mu_status name_parts(mu_view *view, const char *folder) {
    for (size_t i = 0; i < MU_COUNT(view->parts); i++) {
        MU_SCOPED(mu_fd_drop) int old = view->parts[i];
        if ((view->parts[i] = fcntl(old, F_DUPFD, FIRST_DESCRIPTOR)) < 0)
            return MU_ERRNO(errno, "cannot pass a file on");
    }
    for (size_t i = MU_COUNT(view->parts); i-- > 0;) {
        mu_path target;
        MU_TRY(mu_path_format(&target, "/proc/self/fd/%d", view->parts[i]));
        MU_TRY(mu_path_format(&view->path, "%s/%d-%d-%05zu-of-00002.gguf", folder, view->parts[0],
                              view->parts[1], i + 1));
        MU_TRY(share_link(target.text, view->path.text));
    }
    return MU_OK;
}

mu_status mu_view_complete(mu_view *view, const char *model) {
    mu_path folder;
    MU_TRY(mu_path_in_user_cache("llama", &folder));
    MU_TRY(mu_within(mu_folder_create(folder.text), "XDG_CACHE_HOME or HOME must be writable"));
    if (view->whole)
        MU_TRY(strip_whole(view, folder.text));
    MU_TRY(make_stand_ins(view, model));
    return name_parts(view, folder.text);
}

/* Layers that only predict further tokens keep their experts. */
mu_status mu_view_rule(const mu_view *view, char **out) {
    bool sparse[MU_MAX_LAYERS] = {0};
    for (size_t i = 0; i < view->stripped.experts.tensor_count; i++) {
        uint64_t layer = 0;
        if (mu_skip_pattern(view->stripped.experts.tensors[i].name, "blk.#.", &layer) &&
            layer < MU_MAX_LAYERS)
            sparse[layer] = true;
    }
    char layers[MU_MAX_LAYERS * sizeof "1023"] = "";
    for (size_t layer = 0; layer < MU_MAX_LAYERS; layer++)
        if (sparse[layer])
            mu_text_append(layers, sizeof layers, "%s%zu", *layers ? "|" : "", layer);
    return mu_text_format(out, "^blk\\.(%s)\\.ffn_[a-z_]+_exps\\.=" MU_LLAMA_DEVICE, layers);
}
