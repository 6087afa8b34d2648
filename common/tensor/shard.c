#include "tensor/shard.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/roots.h"

mu_status mu_shard_find(const mu_strings *roots, const char *folder, const char *name,
                        mu_shard *out, int *fd) {
    mu_path path;
    mu_status found = mu_roots_file(roots, folder, name, &path);
    if (found.code == MU_NOT_FOUND)
        return MU_ERROR(MU_NOT_FOUND, "the shard %s/%s is missing; finish the download or the copy",
                        folder, name);
    MU_TRY(found);
    MU_TRY(mu_text_format(&out->name, "%s/%s", folder, name));
    MU_TRY(mu_text_format(&out->path, "%s", path.text));

    MU_TRY(mu_file_open(out->path, fd, &out->size));
    struct stat info;
    if (fstat(*fd, &info) != 0)
        return MU_ERRNO(errno, "cannot read %s", out->name);
    out->inode = info.st_ino;
    out->modified = info.st_mtim;
    return MU_OK;
}

void mu_shard_clear(mu_shard *shard) {
    free(shard->name);
    free(shard->path);
    *shard = (mu_shard){0};
}

static mu_status check_unchanged(const mu_shard *shard, int fd) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return MU_ERRNO(errno, "cannot read %s", shard->name);
    if ((uint64_t)info.st_size < shard->size)
        return MU_ERROR(MU_DATA_LOSS,
                        "%s has shrunk from %" PRIu64 " to %" PRIu64 " bytes since it was opened",
                        shard->name, shard->size, (uint64_t)info.st_size);
    if (info.st_ino != shard->inode || (uint64_t)info.st_size != shard->size ||
        info.st_mtim.tv_sec != shard->modified.tv_sec ||
        info.st_mtim.tv_nsec != shard->modified.tv_nsec)
        return MU_ERROR(MU_DATA_LOSS,
                        "%s has been changed or replaced since it was opened; unload the model and "
                        "load it again",
                        shard->name);
    return MU_OK;
}

mu_status mu_shard_open(const mu_shard *shard, int *fd) {
    MU_SCOPED(mu_fd_drop) int opened = -1;
    uint64_t size = 0;
    mu_status status = mu_file_open(shard->path, &opened, &size);
    if (status.code == MU_NOT_FOUND)
        return MU_ERROR(MU_DATA_LOSS, "%s has been removed since it was opened", shard->name);
    MU_TRY(status);
    MU_TRY(check_unchanged(shard, opened));
    *fd = mu_fd_take(&opened);
    return MU_OK;
}

mu_status mu_shard_gather(const mu_shard *shard, mu_pieces pieces, void *out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(mu_shard_open(shard, &fd));
    for (size_t i = 0; i < pieces.count; i++)
        MU_TRY(mu_within(mu_file_read_at(fd, pieces.offset + i * pieces.step, pieces.size,
                                         (char *)out + i * pieces.size),
                         "%s", shard->name));
    /* A writer may have started during the read. */
    return check_unchanged(shard, fd);
}

mu_status mu_shard_read(const mu_shard *shard, uint64_t offset, size_t size, void *out) {
    return mu_shard_gather(shard, (mu_pieces){.offset = offset, .size = size, .count = 1}, out);
}
