#include "support/files.h"

#include <fcntl.h>

#include "base/file.h"
#include "support/input.h"

void write_file(const char *path, mu_reader contents) {
    MU_SCOPED(mu_fd_drop) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    CHECK(fd >= 0);
    MUST(mu_file_write_at(fd, 0, contents.left, contents.at));
}

void add_file(mu_buffer *out, const char *path) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    uint8_t *room = NULL;
    MUST(mu_file_open(path, &fd, &size));
    MUST(mu_buffer_extend(out, size, &room));
    MUST(mu_file_read_at(fd, 0, size, room));
}

void renew_folder(const char *path) {
    if (mu_path_exists(path))
        MUST(mu_folder_remove(path));
    MUST(mu_folder_create(path));
}

void take_safetensors(mu_reader *input, mu_buffer *out) {
    mu_reader header = take_piece(input);
    mu_reader data = take_piece(input);
    add_bytes(out, &(uint64_t){header.left}, sizeof(uint64_t));
    add_bytes(out, header.at, header.left);
    add_bytes(out, data.at, data.left);
}

void add_safetensors(mu_buffer *out, const char *path) {
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    add_file(&file, path);
    mu_reader rest = contents_of(&file);
    uint64_t length = 0;
    const void *header = NULL;
    MUST(mu_reader_u64(&rest, &length));
    MUST(mu_reader_array(&rest, length, 1, &header));
    add_piece(out, header, length);
    add_piece(out, rest.at, rest.left);
}
