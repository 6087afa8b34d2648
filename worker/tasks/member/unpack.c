#include "worker/tasks/member/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/reader.h"
#include "base/text.h"
#include "worker/tasks/member/channel.h"

#define PERMISSIONS (S_IRWXU | S_IRWXG | S_IRWXO)

/* A frame is taken in parts, so its size decides no allocation. Any path and any link's target fit
 * in the first. */
#define PART_BYTES (64 * MU_KIB)

typedef struct frame {
    int channel;
    uint64_t to_come;
    uint8_t *bytes; /* the latest part, and then a zero byte */
    mu_reader part; /* what is left of it */
} frame;

static mu_status receive_part(frame *self) {
    size_t size = MU_MIN(self->to_come, PART_BYTES);
    MU_TRY(mu_frame_receive_part(self->channel, self->bytes, size));
    self->bytes[size] = '\0';
    self->part = mu_reader_of(self->bytes, size);
    self->to_come -= size;
    return MU_OK;
}

/* Takes `*folder` down to the one that holds `*path`, of which that leaves the last name. It
 * follows no link, since one that was shipped may lead anywhere. */
static mu_status descend(int *folder, char **path) {
    while (strchr(*path, '/')) {
        const char *name = strsep(path, "/");
        if (!*name || mu_text_equal(name, ".."))
            return MU_ERROR(MU_INVALID_ARGUMENT, "a path must lead down from the folder");
        MU_SCOPED(mu_fd_drop) int outer = *folder;
        if ((*folder = openat(outer, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0)
            return MU_ERRNO(errno, "cannot enter %.100s", name);
    }
    return MU_OK;
}

static mu_status write_file(frame *self, int folder, const char *name, mode_t mode) {
    MU_SCOPED(mu_fd_drop)
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & PERMISSIONS);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot make it");
    for (uint64_t offset = 0;;) {
        MU_TRY(mu_file_write_at(fd, offset, self->part.left, self->part.at));
        if (self->to_come == 0)
            return MU_OK;
        offset += self->part.left;
        MU_TRY(receive_part(self));
    }
}

static mu_status make_entry(frame *self, mu_path path, mode_t mode) {
    MU_SCOPED(mu_fd_drop) int folder = AT_FDCWD;
    char *name = path.text;
    MU_TRY(descend(&folder, &name));
    if (S_ISREG(mode))
        return write_file(self, folder, name, mode);
    const char *target = (const char *)self->part.at;
    if (self->to_come > 0 || strlen(target) != self->part.left || !(S_ISLNK(mode) || S_ISDIR(mode)))
        return MU_ERROR(MU_DATA_LOSS, "it is not a file, a folder or a link");
    if ((S_ISLNK(mode) ? symlinkat(target, folder, name)
                       : mkdirat(folder, name, (mode & PERMISSIONS) | S_IRWXU)) != 0)
        return MU_ERRNO(errno, "cannot make it");
    return MU_OK;
}

static mu_status unpack_entry(int channel, uint64_t size) {
    uint8_t bytes[PART_BYTES + 1];
    frame self = {channel, .to_come = size, .bytes = bytes};
    uint32_t mode = 0;
    const void *text = NULL;
    mu_path path;
    MU_TRY(receive_part(&self));
    MU_TRY(mu_reader_u32(&self.part, &mode));
    MU_TRY(mu_reader_array(&self.part, strlen((const char *)self.part.at) + 1, 1, &text));
    MU_TRY(mu_path_format(&path, "%s", (const char *)text));
    return mu_within(make_entry(&self, path, mode), "%.150s", path.text);
}

static mu_status unpack_entries(int channel) {
    for (mu_frame_header header;;) {
        MU_TRY(mu_frame_receive_header(channel, &header));
        if (header.kind == MU_PB_FRAME_KIND_SHIPPED && header.size == 0)
            return MU_OK;
        if (header.kind != MU_PB_FRAME_KIND_FILE)
            return MU_ERROR(MU_DATA_LOSS, "it is cut short");
        MU_TRY(unpack_entry(channel, header.size));
    }
}

mu_status mu_unpack_folder(int channel) {
    return mu_within(unpack_entries(channel), "the shipped folder");
}
