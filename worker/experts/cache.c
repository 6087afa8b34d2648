#include "worker/experts/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "tensor/fingerprint.h"

#define EIGHT_DIGITS "[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
#define NAME_PATTERN EIGHT_DIGITS EIGHT_DIGITS EIGHT_DIGITS EIGHT_DIGITS "-+([0-9])-+([0-9])"
#define UNFINISHED ".part"

enum {
    CHECKED_FILES = 256, /* that peers may be reading at once */
    CHECK_BYTES = 256 * MU_KIB,
};

struct mu_cache {
    mu_path folder;
    int claim;
    uint64_t limit;

    pthread_mutex_t lock;               /* guards what follows */
    uint64_t finished;                  /* bytes, at most */
    uint64_t reserved;                  /* for files being written */
    mu_checksum checked[CHECKED_FILES]; /* of the names and times of those found whole */
    size_t next_checked;
};

typedef struct entry {
    char name[64];
    uint64_t size;
    double used;
} entry;

static bool has_name(const char *name, const char *pattern) {
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static int compare_use(const void *a, const void *b) {
    double first = ((const entry *)a)->used;
    double second = ((const entry *)b)->used;
    return (first > second) - (first < second);
}

/* Counts the finished files afresh, and deletes the least used until they take at most `most`. */
static mu_status trim(mu_cache *cache, uint64_t most) {
    MU_SCOPED(DIR_drop) DIR *listing = opendir(cache->folder.text);
    if (!listing)
        return MU_ERRNO(errno, "cannot read %s", cache->folder.text);
    MU_SCOPED(mu_free_drop) entry *entries = NULL;
    size_t count = 0;
    size_t capacity = 0;
    uint64_t total = 0;
    for (const struct dirent *file; (file = readdir(listing));) {
        struct stat info;
        if (cache->reserved == 0 && has_name(file->d_name, NAME_PATTERN UNFINISHED))
            unlinkat(dirfd(listing), file->d_name, 0);
        if (!has_name(file->d_name, NAME_PATTERN) ||
            fstatat(dirfd(listing), file->d_name, &info, 0) != 0)
            continue;
        MU_TRY(MU_RESERVE(entries, capacity, count + 1));
        entries[count] =
            (entry){.size = (uint64_t)info.st_size,
                    .used = (double)info.st_atim.tv_sec + mu_seconds(info.st_atim.tv_nsec)};
        MU_SET_TEXT(entries[count].name, file->d_name);
        total += entries[count++].size;
    }
    if (count > 0)
        qsort(entries, count, sizeof *entries, compare_use);
    for (size_t i = 0; i < count && total > most; i++)
        if (unlinkat(dirfd(listing), entries[i].name, 0) == 0)
            total -= entries[i].size;
    cache->finished = total;
    return MU_OK;
}

mu_status mu_cache_open(const char *folder, uint64_t limit, uint64_t usual, mu_cache **out) {
    MU_SCOPED(mu_cache_drop) mu_cache *cache = NULL;
    MU_TRY(MU_NEW(cache));
    *cache = (mu_cache){.claim = -1, .limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    MU_TRY(mu_path_format(&cache->folder, "%s", folder));
    MU_TRY(mu_folder_claim(folder, &cache->claim));
    MU_TRY(trim(cache, limit));
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return MU_ERRNO(errno, "cannot read %s", folder);
    if (limit == UINT64_MAX)
        cache->limit = MU_MIN(usual, (cache->finished + disk.f_bavail * disk.f_frsize) / 2);
    *out = MU_TAKE(cache);
    return MU_OK;
}

void mu_cache_close(mu_cache *cache) {
    mu_fd_drop(&cache->claim);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static mu_status name_file(mu_cache *cache, const mu_pb_read_expert_request *key,
                           mu_cache_file *out) {
    *out = (mu_cache_file){.cache = cache, .fd = -1};
    MU_TRY(mu_fingerprint_check(key->fingerprint));
    MU_TRY(mu_hasher_create(&out->hasher));
    return mu_path_format(&out->path, "%s/%s-%u-%u", cache->folder.text, key->fingerprint,
                          key->layer, key->expert);
}

mu_status mu_cache_find(mu_cache *cache, const mu_pb_read_expert_request *key, mu_cache_file *out) {
    MU_TRY(name_file(cache, key, out));
    MU_TRY(mu_file_open(out->path.text, &out->fd, &out->size));
    out->size -= MU_MIN(out->size, MU_CHECKSUM_DIGITS);
    /* The file system may not keep the time of a read. */
    futimens(out->fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return MU_OK;
}

mu_status mu_cache_file_read(mu_cache_file *file, size_t size, void *out) {
    mu_checksum stored = {""};
    bool whole =
        size <= file->size - file->at && !mu_failed(mu_file_read_at(file->fd, file->at, size, out));
    if (whole) {
        mu_hasher_add(file->hasher, out, size);
        file->at += size;
    }
    if (whole && file->at == file->size)
        whole = !mu_failed(mu_file_read_at(file->fd, file->at, MU_CHECKSUM_DIGITS, stored.text)) &&
                mu_text_equal(stored.text, mu_hasher_checksum(file->hasher).text);
    if (whole)
        return MU_OK;
    unlink(file->path.text);
    return MU_ERROR(MU_DATA_LOSS, "%s was damaged", file->path.text);
}

static mu_status reserve(mu_cache *cache, uint64_t bytes) {
    MU_LOCKED(&cache->lock);
    if (cache->reserved + bytes > cache->limit)
        return MU_ERROR(MU_OUT_OF_RANGE, "the cache is too small");
    uint64_t most = cache->limit - cache->reserved - bytes;
    /* Some more goes than must, so that the folder is seldom listed. */
    if (cache->finished > most)
        MU_TRY(trim(cache, most - most / 16));
    cache->reserved += bytes;
    return MU_OK;
}

static mu_path unfinished_path(const mu_cache_file *file) {
    mu_path path = file->path;
    mu_text_append(path.text, sizeof path.text, UNFINISHED);
    return path;
}

mu_status mu_cache_add(mu_cache *cache, const mu_pb_read_expert_request *key, uint64_t size,
                       mu_cache_file *out) {
    MU_TRY(name_file(cache, key, out));
    MU_TRY(reserve(cache, size + MU_CHECKSUM_DIGITS));
    out->size = size;
    out->unfinished = true;
    out->fd = open(unfinished_path(out).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return out->fd < 0 ? MU_ERRNO(errno, "cannot write in %s", cache->folder.text) : MU_OK;
}

/* Under the lock. */
static void end_writing(mu_cache_file *file, bool kept) {
    file->unfinished = false;
    file->cache->reserved -= file->size + MU_CHECKSUM_DIGITS;
    file->cache->finished += kept ? file->size + MU_CHECKSUM_DIGITS : 0;
}

mu_status mu_cache_file_write(mu_cache_file *file, const void *bytes, size_t size) {
    MU_TRY(mu_file_write_at(file->fd, file->at, size, bytes));
    mu_hasher_add(file->hasher, bytes, size);
    file->at += size;
    if (file->at < file->size)
        return MU_OK;
    MU_TRY(mu_file_write_at(file->fd, file->at, MU_CHECKSUM_DIGITS,
                            mu_hasher_checksum(file->hasher).text));
    MU_LOCKED(&file->cache->lock); /* or a trim might count it as both reserved and finished */
    if (rename(unfinished_path(file).text, file->path.text) != 0)
        return MU_ERRNO(errno, "cannot write %s", file->path.text);
    end_writing(file, true);
    return MU_OK;
}

void mu_cache_file_close(mu_cache_file *file) {
    if (!file->cache)
        return;
    if (file->unfinished) {
        unlink(unfinished_path(file).text);
        MU_LOCKED(&file->cache->lock);
        end_writing(file, false);
    }
    mu_fd_drop(&file->fd);
    mu_hasher_drop(&file->hasher);
    *file = (mu_cache_file){0};
}

static bool was_checked(mu_cache *cache, const mu_checksum *mark) {
    MU_LOCKED(&cache->lock);
    for (size_t i = 0; i < CHECKED_FILES; i++)
        if (mu_text_equal(cache->checked[i].text, mark->text))
            return true;
    return false;
}

static mu_status check_once(mu_cache_file *file) {
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return MU_ERRNO(errno, "cannot read %s", file->path.text);
    mu_path version = file->path;
    mu_text_append(version.text, sizeof version.text, " %jd %ld", (intmax_t)info.st_mtim.tv_sec,
                   info.st_mtim.tv_nsec);
    mu_checksum mark = mu_checksum_of(version.text, strlen(version.text));
    if (was_checked(file->cache, &mark))
        return MU_OK;
    MU_SCOPED(mu_free_drop) char *scratch = NULL;
    MU_TRY(MU_NEW_ARRAY(scratch, CHECK_BYTES));
    while (file->at < file->size)
        MU_TRY(mu_cache_file_read(file, MU_MIN(CHECK_BYTES, file->size - file->at), scratch));
    MU_LOCKED(&file->cache->lock);
    file->cache->checked[file->cache->next_checked++ % CHECKED_FILES] = mark;
    return MU_OK;
}

mu_status mu_cache_lend(void *cache, const mu_pb_read_expert_request *wish, void *out) {
    MU_SCOPED(mu_cache_file_close) mu_cache_file file = {0};
    MU_TRY(mu_cache_find(cache, wish, &file));
    if (wish->offset > file.size || wish->size > file.size - wish->offset)
        return MU_ERROR(MU_OUT_OF_RANGE, "the expert is shorter than that");
    MU_TRY(check_once(&file));
    return mu_file_read_at(file.fd, wish->offset, wish->size, out);
}
