#include "client/groups/ship.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "client/groups/frame.h"
#include "trust/credentials.h"

MU_DEFINE_DROP(FTS, fts_close);

static bool matches(const char *pattern, const char *name, const char *path) {
    /* As a shell completes a folder's name. */
    mu_path plain;
    MU_SET_TEXT(plain.text, mu_text_starts_with(pattern, "./") ? pattern + 2 : pattern);
    if (mu_text_ends_with(plain.text, "/"))
        plain.text[strlen(plain.text) - 1] = '\0';
    return fnmatch(plain.text, name, 0) == 0 || fnmatch(plain.text, path, 0) == 0;
}

static bool holds(const char *folder, int length, const char *name) {
    mu_path path;
    return !mu_failed(mu_path_format(&path, "%.*s/%s", length, folder, name)) &&
           mu_path_exists(path.text);
}

static bool is_left_out(const FTSENT *entry, const char *path, const char *const *excludes) {
    for (; excludes && *excludes; excludes++)
        if (matches(*excludes, entry->fts_name, path))
            return true;
    if (entry->fts_info == FTS_D && holds(entry->fts_path, entry->fts_pathlen, "pyvenv.cfg"))
        return true;
    if (mu_text_ends_with(entry->fts_name, MU_KEY_FILE))
        return holds(entry->fts_path, entry->fts_pathlen - entry->fts_namelen, MU_CA_FILE);
    return mu_text_equal(entry->fts_name, ".git") || mu_text_equal(entry->fts_name, "__pycache__");
}

/* Leaves `size` bytes at `*contents` to be filled. */
static mu_status add_frame(mu_buffer *frames, const char *path, uint32_t mode, uint64_t size,
                           uint8_t **contents) {
    size_t head = sizeof mode + strlen(path) + 1;
    if (frames->size + head + size > MU_MAX_SHIPPED_BYTES)
        return MU_ERROR(
            MU_RESOURCE_EXHAUSTED, "it comes to more than %s with %s (%s); exclude what is large",
            mu_format_bytes(MU_MAX_SHIPPED_BYTES).text, path, mu_format_bytes(size).text);
    uint8_t *at = NULL;
    MU_TRY(mu_buffer_extend(frames, MU_FRAME_HEADER_BYTES + head + size, &at));
    mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_FILE, head + size}, at);
    at = mempcpy(at + MU_FRAME_HEADER_BYTES, &mode, sizeof mode);
    *contents = mempcpy(at, path, strlen(path) + 1);
    return MU_OK;
}

static mu_status add_file(mu_buffer *frames, const FTSENT *entry, const char *path) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    uint8_t *contents = NULL;
    MU_TRY(mu_file_open(entry->fts_path, &fd, &size));
    MU_TRY(add_frame(frames, path, entry->fts_statp->st_mode, size, &contents));
    return mu_within(mu_file_read_at(fd, 0, size, contents), "%s", path);
}

static mu_status add_link(mu_buffer *frames, const FTSENT *entry, const char *path) {
    mu_path target;
    uint8_t *contents = NULL;
    ssize_t size = readlink(entry->fts_path, target.text, sizeof target.text);
    if (size < 0)
        return MU_ERRNO(errno, "cannot read %s", path);
    MU_TRY(add_frame(frames, path, entry->fts_statp->st_mode, (size_t)size, &contents));
    memcpy(contents, target.text, (size_t)size);
    return MU_OK;
}

static mu_status add_entry(mu_buffer *frames, const FTSENT *entry, const char *path) {
    uint8_t *nothing = NULL;
    switch (entry->fts_info) {
    case FTS_F:
        return add_file(frames, entry, path);
    case FTS_SL:
    case FTS_SLNONE:
        return add_link(frames, entry, path);
    case FTS_D:
        return *path ? add_frame(frames, path, entry->fts_statp->st_mode, 0, &nothing) : MU_OK;
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        return MU_ERRNO(entry->fts_errno, "cannot read %s", entry->fts_path);
    default:
        return MU_OK;
    }
}

static mu_status pack(const char *folder, const char *const *excludes, mu_buffer *frames) {
    mu_path root;
    MU_TRY(mu_path_resolve(folder, &root));
    if (!mu_path_is_folder(root.text))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is not a folder");
    MU_SCOPED(FTS_drop)
    FTS *walk = fts_open((char *[]){root.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    MU_TRY(mu_allocated(walk));
    for (FTSENT *entry; (entry = fts_read(walk));) {
        const char *path = entry->fts_path + strlen(root.text);
        path += *path == '/';
        if (entry->fts_level > 0 && is_left_out(entry, path, excludes))
            fts_set(walk, entry, FTS_SKIP);
        else
            MU_TRY(add_entry(frames, entry, path));
    }
    if (errno)
        return MU_ERRNO(errno, "cannot list it");
    uint8_t *last = NULL;
    MU_TRY(mu_buffer_extend(frames, MU_FRAME_HEADER_BYTES, &last));
    mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_SHIPPED, 0}, last);
    return MU_OK;
}

mu_status mu_ship_pack(const char *folder, const char *const *excludes, mu_blob **out) {
    MU_SCOPED(mu_buffer_clear) mu_buffer frames = {0};
    MU_TRY(mu_within(pack(folder, excludes, &frames), "cannot ship %s", folder));
    return mu_blob_copy(mu_buffer_data(&frames), frames.size, out);
}
