#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

mu_status mu_file_open(const char *path, int *fd, uint64_t *size) {
    MU_SCOPED(mu_fd_drop) int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    if (opened < 0 || fstat(opened, &info) != 0)
        return MU_ERRNO(errno, "cannot read %s", path);
    if (!S_ISREG(info.st_mode))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not a regular file", path);
    *size = (uint64_t)info.st_size;
    *fd = mu_fd_take(&opened);
    return MU_OK;
}

/* Reads until `out` is full or the file ends. */
static mu_status read_up_to(int fd, uint64_t offset, size_t size, char *out, size_t *done) {
    for (*done = 0; *done < size;) {
        ssize_t got = pread(fd, out + *done, size - *done, (off_t)(offset + *done));
        if (got == 0)
            break;
        if (got > 0)
            *done += (size_t)got;
        else if (errno != EINTR)
            return MU_ERRNO(errno, "a read failed");
    }
    return MU_OK;
}

mu_status mu_file_read_at(int fd, uint64_t offset, size_t size, void *out) {
    size_t done = 0;
    MU_TRY(read_up_to(fd, offset, size, out, &done));
    if (done < size)
        return MU_ERROR(MU_DATA_LOSS, "truncated: the file ends %zu bytes early", size - done);
    return MU_OK;
}

mu_status mu_file_read_text(const char *path, size_t limit, char **out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    MU_TRY(mu_file_open(path, &fd, &size));
    /* Files under /proc and /sys misstate their size, so only reading finds the end. */
    size_t room = (size_t)MU_MIN(MU_MAX(size, 64 * MU_KIB), limit) + 1;
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(MU_NEW_ARRAY(text, room));
    size_t length = 0;
    MU_TRY(mu_within(read_up_to(fd, 0, room, text, &length), "%s", path));
    if (length == room)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is larger than %s", path,
                        mu_format_bytes(room - 1).text);
    if (strlen(text) != length)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not UTF-8 text: it holds a zero byte", path);
    mu_text_trim(text);
    *out = MU_TAKE(text);
    return MU_OK;
}

static bool write_all(int fd, uint64_t offset, size_t size, const char *bytes) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, bytes + done, size - done, (off_t)(offset + done));
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

mu_status mu_file_write_at(int fd, uint64_t offset, size_t size, const void *bytes) {
    return write_all(fd, offset, size, bytes) ? MU_OK : MU_ERRNO(errno, "a write failed");
}

mu_status mu_folder_sync(const char *path) {
    MU_SCOPED(mu_fd_drop) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) != 0)
        return MU_ERRNO(errno, "cannot flush %s", path);
    return MU_OK;
}

mu_status mu_folder_sync_parent(const char *path) {
    mu_path copy;
    MU_TRY(mu_path_format(&copy, "%s", path));
    return mu_folder_sync(dirname(copy.text));
}

mu_status mu_file_replace(const char *folder, const char *name, const char *text) {
    return mu_file_replace_bytes(folder, name, text, strlen(text));
}

mu_status mu_file_replace_bytes(const char *folder, const char *name, const void *bytes,
                                size_t size) {
    mu_path path;
    mu_path draft;
    MU_TRY(mu_path_format(&path, "%s/%s", folder, name));
    MU_TRY(mu_path_format(&draft, "%s/.%s.XXXXXX", folder, name));
    MU_SCOPED(mu_fd_drop) int fd = mkostemp(draft.text, O_CLOEXEC);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot write %s", path.text);
    if (!write_all(fd, 0, size, bytes) || fsync(fd) != 0 || rename(draft.text, path.text) != 0) {
        mu_status failure = MU_ERRNO(errno, "cannot write %s", path.text);
        unlink(draft.text);
        return failure;
    }
    return mu_folder_sync(folder);
}

static mu_status already_there(const char *path) {
    return MU_ERROR(MU_ALREADY_EXISTS, "%s exists already: delete it, or choose another name",
                    path);
}

mu_status mu_file_draft_begin(const char *path, mode_t mode, mu_file_draft *out) {
    mu_path name;
    MU_TRY(mu_path_format(&name, "%s", path));
    if (mu_path_exists(path))
        return already_there(path);
    out->path = path;
    out->fd = open(dirname(name.text), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (out->fd < 0 && errno == EOPNOTSUPP) {
        MU_TRY(mu_path_format(&name, "%s.partial-%d", path, getpid()));
        if ((out->fd = open(name.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode)) >= 0)
            out->temporary = name;
    }
    return out->fd < 0 ? MU_ERRNO(errno, "cannot write %s", path) : MU_OK;
}

static bool give_name(const mu_file_draft *draft) {
    if (!*draft->temporary.text) {
        char nameless[32];
        snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", draft->fd);
        return linkat(AT_FDCWD, nameless, AT_FDCWD, draft->path, AT_SYMLINK_FOLLOW) == 0;
    }
    /* NFS has only the second, and FAT only the first. */
    return renameat2(AT_FDCWD, draft->temporary.text, AT_FDCWD, draft->path, RENAME_NOREPLACE) ==
               0 ||
           link(draft->temporary.text, draft->path) == 0;
}

mu_status mu_file_draft_publish(mu_file_draft *draft) {
    if (fsync(draft->fd) != 0 || !give_name(draft))
        return errno == EEXIST ? already_there(draft->path)
                               : MU_ERRNO(errno, "cannot write %s", draft->path);
    return mu_folder_sync_parent(draft->path);
}

void mu_file_draft_close(mu_file_draft *draft) {
    mu_fd_drop(&draft->fd);
    if (*draft->temporary.text)
        unlink(draft->temporary.text);
}

static mu_status create_one_folder(const mu_path *path) {
    if (mu_path_is_folder(path->text))
        return MU_OK;
    int failure = mkdir(path->text, 0700) == 0 ? 0 : errno;
    if (failure && !mu_path_is_folder(path->text))
        return MU_ERRNO(failure, "cannot make the folder %s", path->text);
    mu_status flushed = mu_folder_sync_parent(path->text);
    /* Or the next try would find it there, and take it to be safe. */
    if (mu_failed(flushed) && !failure)
        rmdir(path->text);
    return flushed;
}

mu_status mu_folder_create(const char *path) {
    mu_path partial;
    MU_TRY(mu_path_format(&partial, "%s", path));
    for (char *slash = partial.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        MU_TRY(create_one_folder(&partial));
        *slash = '/';
    }
    return create_one_folder(&partial);
}

mu_status mu_folder_claim(const char *path, int *fd) {
    MU_TRY(mu_folder_create(path));
    MU_SCOPED(mu_fd_drop) int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return MU_ERRNO(errno, "cannot open %s", path);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return MU_ERRNO(errno, "cannot lock %s", path);
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "another process is using the state folder %s; give each its own "
                        "--state-dir",
                        path);
    }
    *fd = mu_fd_take(&folder);
    return MU_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

/* A failure shows when its entries cannot be removed. */
static int unlock_folder(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)place;
    if ((kind == FTW_D || kind == FTW_DNR) && (info->st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(AT_FDCWD, path, S_IRWXU, AT_SYMLINK_NOFOLLOW);
    return 0;
}

mu_status mu_folder_remove(const char *path) {
    enum {
        OPEN_FOLDERS = 16
    };
    nftw(path, unlock_folder, OPEN_FOLDERS, FTW_PHYS);
    if (nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0)
        return MU_ERRNO(errno, "cannot remove %s", path);
    return MU_OK;
}
