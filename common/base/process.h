/* What affects the whole process, and so is only for a main(). */
#ifndef MU_BASE_PROCESS_H
#define MU_BASE_PROCESS_H

#include "base/status.h"

/* First thing, before any thread: tunes malloc, lifts the limit on descriptors and quiets gRPC,
 * whose failures Muster reports in its own words. */
void mu_process_prepare(void);

/* Then, for a process that passes tensors from thread to thread: what one frees is kept for any
 * other to use. That halves the cost of a large call, for up to 256 MiB that stay resident. */
void mu_process_keep_memory(void);

/* Also before any thread: holds SIGINT and SIGTERM for mu_process_serve. */
void mu_process_hold_signals(void);

/* Calls `run`, and meanwhile `stop` from another thread for each SIGINT or SIGTERM. It is `urgent`
 * unless it is a SIGTERM and the first. */
MU_MUST_USE mu_status mu_process_serve(mu_status (*run)(void *daemon),
                                       void (*stop)(void *daemon, bool urgent), void *daemon);

/* Prints `status` on standard error if it is a failure, and returns the exit status for it. */
int mu_process_conclude(const char *program, mu_status status);

#endif
