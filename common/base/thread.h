/* Starting a thread. */
#ifndef MU_BASE_THREAD_H
#define MU_BASE_THREAD_H

#include <pthread.h>

#include "base/status.h"

/* It takes no signal but its own faults, so that the program's threads get them all. `name`, of at
 * most 15 bytes, is what a debugger or top shows. */
MU_MUST_USE mu_status mu_thread_start(const char *name, void *(*run)(void *context), void *context,
                                      pthread_t *out);

#endif
