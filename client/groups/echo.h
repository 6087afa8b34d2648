/* Printing what members write, each line after its rank. */
#ifndef MU_CLIENT_GROUPS_ECHO_H
#define MU_CLIENT_GROUPS_ECHO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed has printed nothing. */
typedef struct mu_echo {
    struct {
        bool open; /* its last line has no end yet */
        uint32_t rank;
    } streams[2];
} mu_echo;

/* `fd` is 1 or 2. A line that comes in pieces stays whole unless another's cuts in. */
void mu_echo_write(mu_echo *echo, uint32_t rank, int fd, const char *bytes, size_t size);

/* Ends the lines that are open. */
void mu_echo_finish(mu_echo *echo);

#endif
