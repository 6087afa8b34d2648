/* How far a long transfer has come, on standard error. */
#ifndef MU_CLI_PROGRESS_H
#define MU_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct mu_progress_line {
    const char *label;
    bool terminal;
    int shown; /* percent, or -1 */
} mu_progress_line;

mu_progress_line mu_progress_begin(const char *label);

/* `context` is the line. A terminal's is redrawn; a log gets one for each quarter. */
void mu_progress_show(void *context, uint64_t done, uint64_t total);

/* Suits MU_SCOPED. */
void mu_progress_end(const mu_progress_line *line);

#endif
