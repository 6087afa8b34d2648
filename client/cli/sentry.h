/* Takes Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 on a thread of its own, so that a command can wind up
 * in its own time and yet always be ended. Any of the first three that was ignored stays so. */
#ifndef MU_CLI_SENTRY_H
#define MU_CLI_SENTRY_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/status.h"

/* Zeroed is stopped. */
typedef struct mu_sentry {
    /* How long the process has after a signal. Then, or at a second, it exits as a shell would have
     * it: with 128 and the signal's number. */
    _Atomic mu_time grace;
    atomic_int signal; /* the first that has come, or 0 */
    sigset_t signals;
    pthread_t thread;
    atomic_bool running;
} mu_sentry;

/* As SIGHUP is under nohup. To block such a signal and wait for it would undo that. */
bool mu_signal_is_ignored(int number);

/* Before any other thread. */
MU_MUST_USE mu_status mu_sentry_start(mu_sentry *sentry);
void mu_sentry_stop(mu_sentry *sentry);

#endif
