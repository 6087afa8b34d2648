/* A process that never outlives this one. */
#ifndef MU_CLI_CHILD_H
#define MU_CLI_CHILD_H

#include <sys/types.h>

#include "base/clock.h"
#include "base/strings.h"

/* Zeroed is not running. */
typedef struct mu_child {
    pid_t pid;       /* 0 once it has ended */
    int exit_status; /* as a shell gives it: 128 and more for a signal */
} mu_child;

/* Runs argv[0], found on PATH, with this process's environment changed by `variables`: "NAME=value"
 * sets one, and "NAME" removes it. A `daemon` gets no terminal signals, input or standard output.
 */
MU_MUST_USE mu_status mu_child_start(char *const *argv, const mu_strings *variables, bool daemon,
                                     mu_child *out);

/* Does not wait. */
bool mu_child_is_running(mu_child *child);

/* Asks each to stop, and kills those that are still there at `deadline`. */
void mu_children_stop(mu_child *children, size_t count, mu_time deadline);

#endif
