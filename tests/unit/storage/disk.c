#include "storage/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/blob.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "support/testing.h"

enum {
    MAX_INODES = 256,
    MAX_ENTRIES = 32
};

typedef struct listing {
    size_t count;
    struct {
        char name[80];
        struct inode *inode;
    } entries[MAX_ENTRIES];
} listing;

typedef struct inode {
    int fd; /* keeps its number from being used again, and its bytes readable */
    ino_t number;
    bool is_folder;
    mu_blob *flushed_bytes; /* NULL if there are none */
    listing flushed_names;
} inode;

static struct {
    bool mounted, struck;
    disk_plan plan;
    size_t operations;
    uint64_t dice;
    inode inodes[MAX_INODES]; /* the first is the root */
    size_t inode_count;
} disk;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static inode *inode_at(int folder, const char *name) {
    MU_SCOPED(mu_fd_drop) int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    struct stat info;
    assert_int_equal(fstat(fd, &info), 0);
    for (size_t i = 0; i < disk.inode_count; i++)
        if (disk.inodes[i].number == info.st_ino)
            return &disk.inodes[i];
    assert_true(disk.inode_count < MAX_INODES);
    inode *added = &disk.inodes[disk.inode_count++];
    *added = (inode){mu_fd_take(&fd), info.st_ino, .is_folder = S_ISDIR(info.st_mode)};
    return added;
}

static listing names_in(const inode *folder) {
    listing names = {0};
    MU_SCOPED(mu_free_drop) struct dirent **found = NULL;
    int count = scandirat(folder->fd, ".", &found, NULL, alphasort);
    for (int i = 0; i < count; free(found[i++])) {
        const char *name = found[i]->d_name;
        if (mu_text_equal(name, ".") || mu_text_equal(name, ".."))
            continue;
        assert_true(names.count < MAX_ENTRIES);
        MU_SET_TEXT(names.entries[names.count].name, name);
        names.entries[names.count++].inode = inode_at(folder->fd, name);
    }
    return names;
}

static mu_blob *bytes_in(const inode *file) {
    mu_blob *bytes = NULL;
    assert_ok(mu_blob_create((size_t)lseek(file->fd, 0, SEEK_END), &bytes));
    assert_ok(mu_file_read_at(file->fd, 0, mu_blob_size(bytes), mu_blob_data(bytes)));
    return bytes;
}

void disk_mount(const char *root, disk_plan plan) {
    MU_LOCKED(&lock);
    disk.plan = plan;
    disk.operations = 0;
    disk.struck = false;
    inode_at(AT_FDCWD, root);
    disk.mounted = true;
}

void disk_unmount(void) {
    MU_LOCKED(&lock);
    disk.mounted = false;
    for (; disk.inode_count > 0; disk.inode_count--) {
        close(disk.inodes[disk.inode_count - 1].fd);
        mu_blob_release(disk.inodes[disk.inode_count - 1].flushed_bytes);
    }
}

bool disk_mend(void) {
    MU_LOCKED(&lock);
    if (disk.struck)
        disk.plan.fault = DISK_SOUND;
    return disk.struck;
}

static bool loses_names(disk_loss loss) {
    return loss == DISK_LOSES_SOME ? test_random(&disk.dice) % 2 : loss == DISK_LOSES_ALL;
}

/* The present bytes up to some point, and from there on the flushed ones. */
static void copy_file(disk_loss loss, const inode *file, const char *path, mu_hasher *digest) {
    MU_SCOPED(mu_blob_drop) mu_blob *present = bytes_in(file);
    size_t kept = loss == DISK_LOSES_NOTHING ? present->size : 0;
    if (loss == DISK_LOSES_SOME)
        kept = test_random(&disk.dice) % (present->size + 1);
    size_t flushed = loss == DISK_LOSES_NOTHING ? 0 : mu_blob_size(file->flushed_bytes);
    MU_SCOPED(mu_fd_drop) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_ok(mu_file_write_at(fd, 0, kept, present->data));
    mu_hasher_add(digest, present->data, kept);
    if (flushed > kept) {
        assert_ok(mu_file_write_at(fd, kept, flushed - kept, file->flushed_bytes->data + kept));
        mu_hasher_add(digest, file->flushed_bytes->data + kept, flushed - kept);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void copy_folder(disk_loss loss, const inode *folder, const char *to, mu_hasher *digest) {
    listing names = loses_names(loss) ? folder->flushed_names : names_in(folder);
    assert_int_equal(mkdir(to, 0700), 0);
    for (size_t i = 0; i < names.count; i++) {
        mu_path path;
        const inode *entry = names.entries[i].inode;
        assert_ok(mu_path_format(&path, "%s/%s", to, names.entries[i].name));
        mu_hasher_add(digest, names.entries[i].name, strlen(names.entries[i].name));
        (entry->is_folder ? copy_folder : copy_file)(loss, entry, path.text, digest);
    }
}

mu_checksum disk_copy(disk_loss loss, const char *folder) {
    MU_SCOPED(mu_hasher_drop) mu_hasher *digest = NULL;
    assert_ok(mu_hasher_create(&digest));
    MU_LOCKED(&lock);
    disk.mounted = false;
    copy_folder(loss, disk.inodes, folder, digest);
    disk.mounted = true;
    return mu_hasher_checksum(digest);
}

/* Sets errno if it does not. */
static bool goes_ahead(bool needs_room) {
    MU_LOCKED(&lock);
    if (!disk.mounted)
        return true;
    if (disk.plan.before)
        disk.plan.before(disk.plan.context);
    size_t number = disk.operations++;
    bool fills = disk.plan.fault == DISK_FILLS;
    bool fails = fills ? needs_room && (disk.struck || number == disk.plan.at)
                       : disk.plan.fault == DISK_FAILS_ONCE && number == disk.plan.at;
    disk.struck |= fails;
    if (fails)
        errno = fills ? ENOSPC : EIO;
    return !fails;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    MU_LOCKED(&lock);
    bool had_room = !disk.struck;
    if (goes_ahead(true))
        return syscall(SYS_pwrite64, fd, bytes, size, offset);
    return errno == ENOSPC && had_room && size > 1
               ? syscall(SYS_pwrite64, fd, bytes, size / 2, offset)
               : -1;
}

int ftruncate64(int fd, off64_t size) {
    return goes_ahead(false) ? (int)syscall(SYS_ftruncate, fd, size) : -1;
}

int mkdir(const char *path, mode_t mode) {
    return goes_ahead(true) ? mkdirat(AT_FDCWD, path, mode) : -1;
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    if (flags & RENAME_EXCHANGE && disk.plan.cannot_exchange) {
        errno = EINVAL;
        return -1;
    }
    return goes_ahead(false) ? (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags)
                             : -1;
}

int rename(const char *from, const char *to) {
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int fsync(int fd) {
    MU_LOCKED(&lock);
    if (!goes_ahead(false))
        return -1;
    if (!disk.mounted)
        return 0;
    mu_path path;
    assert_ok(mu_path_format(&path, "/proc/self/fd/%d", fd));
    inode *flushed = inode_at(AT_FDCWD, path.text);
    if (flushed->is_folder) {
        flushed->flushed_names = names_in(flushed);
    } else {
        mu_blob_release(flushed->flushed_bytes);
        flushed->flushed_bytes = bytes_in(flushed);
    }
    return 0;
}

int fdatasync(int fd) {
    return fsync(fd);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
