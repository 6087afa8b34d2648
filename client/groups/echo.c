#include "client/groups/echo.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

void mu_echo_write(mu_echo *echo, uint32_t rank, int fd, const char *bytes, size_t size) {
    size_t stream = fd == STDERR_FILENO;
    FILE *file = stream ? stderr : stdout;
    bool *open = &echo->streams[stream].open;
    if (*open && echo->streams[stream].rank != rank) {
        fputc('\n', file);
        *open = false;
    }
    echo->streams[stream].rank = rank;
    while (size > 0) {
        const char *end = memchr(bytes, '\n', size);
        size_t length = end ? (size_t)(end - bytes) + 1 : size;
        if (!*open)
            fprintf(file, "[%u] ", rank);
        fwrite(bytes, 1, length, file);
        *open = !end;
        bytes += length;
        size -= length;
    }
    fflush(file);
}

void mu_echo_finish(mu_echo *echo) {
    for (size_t stream = 0; stream < 2; stream++)
        if (echo->streams[stream].open)
            mu_echo_write(echo, echo->streams[stream].rank, (int)stream + STDOUT_FILENO, "\n", 1);
}
