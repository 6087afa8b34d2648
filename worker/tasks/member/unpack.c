#include "worker/tasks/member/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/reader.h"
#include "base/text.h"
#include "worker/tasks/member/channel.h"

#define PERMISSIONS (S_IRWXU | S_IRWXG | S_IRWXO)

/* The owner may run anything here in any case, so this guards against mistakes alone. */
static bool leads_out(const char *path) {
    return *path == '/' || mu_text_starts_with(path, "../") || strstr(path, "/../");
}

static mu_status write_file(const char *path, mode_t mode, const void *contents, size_t size) {
    MU_SCOPED(mu_fd_drop)
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & PERMISSIONS);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot write %s", path);
    return mu_within(mu_file_write_at(fd, 0, size, contents), "%s", path);
}

/* A zero byte follows `body`. */
static mu_status unpack_entry(const uint8_t *body, size_t size) {
    mu_reader reader = mu_reader_of(body, size);
    uint32_t mode = 0;
    const void *path = NULL;
    MU_TRY(mu_reader_u32(&reader, &mode));
    MU_TRY(mu_reader_array(&reader, strlen((const char *)reader.at) + 1, 1, &path));
    if (leads_out(path))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is outside the folder", (const char *)path);
    if (S_ISREG(mode))
        return write_file(path, mode, reader.at, reader.left);
    if ((S_ISLNK(mode) ? symlink((const char *)reader.at, path)
                       : mkdir(path, (mode & PERMISSIONS) | S_IRWXU)) != 0)
        return MU_ERRNO(errno, "cannot make %s", (const char *)path);
    return MU_OK;
}

mu_status mu_unpack_folder(int channel) {
    for (;;) {
        mu_frame_header header;
        MU_SCOPED(mu_free_drop) uint8_t *body = NULL;
        MU_TRY(mu_frame_receive_header(channel, &header));
        MU_TRY(mu_frame_receive_body(channel, header, &body));
        if (header.kind == MU_PB_FRAME_KIND_SHIPPED)
            return MU_OK;
        if (header.kind != MU_PB_FRAME_KIND_FILE)
            return MU_ERROR(MU_DATA_LOSS, "the shipped folder is cut short");
        MU_TRY(mu_within(unpack_entry(body, header.size), "the shipped folder"));
    }
}
