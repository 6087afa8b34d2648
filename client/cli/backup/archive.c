#include "client/cli/backup/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define OPENING "muster backup "
#define VERSION "1"
#define CLOSING "end"
#define CHUNK_BYTES MU_MIB

typedef struct line {
    char text[PATH_MAX + 32];
} line;

void mu_archive_clear(mu_archive *archive) {
    mu_hasher_drop(&archive->hasher);
    free(MU_TAKE(archive->chunk));
}

static mu_status prepare(mu_archive *archive) {
    MU_TRY(mu_hasher_create(&archive->hasher));
    return MU_NEW_ARRAY(archive->chunk, CHUNK_BYTES);
}

static mu_status put(const mu_archive *archive, const void *bytes, size_t size) {
    mu_hasher_add(archive->hasher, bytes, size);
    if (fwrite(bytes, 1, size, archive->file) != size)
        return MU_ERRNO(errno, "cannot write the backup");
    return MU_OK;
}

static mu_status put_line(const mu_archive *archive, const char *text) {
    MU_TRY(put(archive, text, strlen(text)));
    return put(archive, "\n", 1);
}

static mu_status put_heading(const mu_archive *archive, const char *path, uint64_t size) {
    if (strchr(path, '\n'))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s has a line end in its name", path);
    line heading = {""};
    mu_text_append(heading.text, sizeof heading.text, "%" PRIu64 " %s", size, path);
    return put_line(archive, heading.text);
}

mu_status mu_archive_begin_writing(mu_archive *archive) {
    MU_TRY(prepare(archive));
    return put_line(archive, OPENING VERSION);
}

mu_status mu_archive_add_file(mu_archive *archive, const char *path, int fd, uint64_t size) {
    MU_TRY(put_heading(archive, path, size));
    for (uint64_t done = 0; done < size; done += CHUNK_BYTES) {
        size_t count = (size_t)MU_MIN(size - done, CHUNK_BYTES);
        MU_TRY(mu_within(mu_file_read_at(fd, done, count, archive->chunk), "%s", path));
        MU_TRY(put(archive, archive->chunk, count));
    }
    return MU_OK;
}

mu_status mu_archive_add_bytes(mu_archive *archive, const char *path, const void *bytes,
                               size_t size) {
    MU_TRY(put_heading(archive, path, size));
    return put(archive, bytes, size);
}

mu_status mu_archive_finish(mu_archive *archive) {
    MU_TRY(put_line(archive, CLOSING));
    MU_TRY(put_line(archive, mu_hasher_checksum(archive->hasher).text));
    return fflush(archive->file) == 0 ? MU_OK : MU_ERRNO(errno, "cannot write the backup");
}

static mu_status damaged(const mu_archive *archive) {
    if (ferror(archive->file))
        return MU_ERRNO(errno, "cannot read the backup");
    return MU_ERROR(MU_DATA_LOSS, "the backup is %s",
                    feof(archive->file) ? "cut short" : "damaged");
}

static mu_status take_line(const mu_archive *archive, line *out) {
    if (!fgets(out->text, sizeof out->text, archive->file) || !mu_text_ends_with(out->text, "\n"))
        return damaged(archive);
    mu_hasher_add(archive->hasher, out->text, strlen(out->text));
    out->text[strlen(out->text) - 1] = '\0';
    return MU_OK;
}

static mu_status take_opening(const mu_archive *archive) {
    line opening;
    if (mu_failed(take_line(archive, &opening)) || !mu_text_starts_with(opening.text, OPENING))
        return MU_ERROR(MU_INVALID_ARGUMENT, "that is not a file from 'muster backup'");
    const char *version = opening.text + strlen(OPENING);
    if (mu_text_ends_with(version, "\r"))
        return MU_ERROR(MU_DATA_LOSS, "the backup's line ends were changed, as by a terminal: copy "
                                      "it as binary, and without the -t of 'kubectl exec'");
    if (!mu_text_equal(version, VERSION))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the backup has version %.20s, from a later release; Muster " MU_VERSION
                        " reads up to " VERSION,
                        version);
    return MU_OK;
}

static mu_status take_bytes(const mu_archive *archive, uint64_t size, const char *path) {
    MU_SCOPED(mu_fd_drop) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot write %s", path);
    for (uint64_t done = 0; done < size; done += CHUNK_BYTES) {
        size_t count = (size_t)MU_MIN(size - done, CHUNK_BYTES);
        if (fread(archive->chunk, 1, count, archive->file) != count)
            return damaged(archive);
        mu_hasher_add(archive->hasher, archive->chunk, count);
        MU_TRY(mu_within(mu_file_write_at(fd, done, count, archive->chunk), "%s", path));
    }
    return fsync(fd) == 0 ? MU_OK : MU_ERRNO(errno, "cannot write %s", path);
}

/* A backup has no name that starts with a dot, so this also keeps its files inside the folder. */
static bool is_plain(const char *name) {
    return *name && *name != '/' && *name != '.' && !strstr(name, "/.");
}

static mu_status take_file(const mu_archive *archive, line *heading, const char *folder) {
    char *name = strchr(heading->text, ' ');
    uint64_t size = 0;
    if (name)
        *name++ = '\0';
    if (!name || !is_plain(name) || mu_failed(mu_parse_count(heading->text, &size)))
        return damaged(archive);
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/%s", folder, name));
    mu_path copy = path;
    const char *parent = dirname(copy.text);
    MU_TRY(mu_folder_create(parent));
    MU_TRY(take_bytes(archive, size, path.text));
    return mu_folder_sync(parent);
}

mu_status mu_archive_unpack(mu_archive *archive, const char *folder) {
    MU_TRY(prepare(archive));
    MU_TRY(take_opening(archive));
    line next;
    MU_TRY(take_line(archive, &next));
    while (!mu_text_equal(next.text, CLOSING)) {
        MU_TRY(take_file(archive, &next, folder));
        MU_TRY(take_line(archive, &next));
    }
    mu_checksum found = mu_hasher_checksum(archive->hasher);
    MU_TRY(take_line(archive, &next));
    return mu_text_equal(next.text, found.text) ? MU_OK : damaged(archive);
}
