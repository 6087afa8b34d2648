#include "base/process.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/memory.h"
#include "base/thread.h"

void mu_process_prepare(void) {
    /* Reuse big blocks rather than map each afresh: page faults are otherwise the main cost of a
     * big message. */
    mallopt(M_MMAP_THRESHOLD, 16 * MU_MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MU_MIB);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    setenv("GRPC_VERBOSITY", "NONE", 0);
}

void mu_process_keep_memory(void) {
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 * MU_MIB); /* the most that glibc takes */
    mallopt(M_TRIM_THRESHOLD, 256 * MU_MIB);
}

static sigset_t stop_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

void mu_process_hold_signals(void) {
    sigset_t signals = stop_signals();
    /* A daemon outlives the reader of its log, and a file that passes `ulimit -f`. */
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

typedef struct stopper {
    void (*stop)(void *daemon, bool urgent);
    void *daemon;
    atomic_bool over;
} stopper;

static void *await_signal(void *context) {
    stopper *target = context;
    sigset_t signals = stop_signals();
    int received = 0;
    for (bool first = true; sigwait(&signals, &received) == 0 && !target->over; first = false)
        target->stop(target->daemon, !first || received != SIGTERM);
    return NULL;
}

mu_status mu_process_serve(mu_status (*run)(void *daemon), void (*stop)(void *daemon, bool urgent),
                           void *daemon) {
    pthread_t waiter;
    stopper target = {stop, daemon, false};
    MU_TRY(mu_thread_start("muster-signals", await_signal, &target, &waiter));
    mu_status status = run(daemon);
    target.over = true;
    pthread_kill(waiter, SIGINT);
    pthread_join(waiter, NULL);
    return status;
}

int mu_process_conclude(const char *program, mu_status status) {
    if (!mu_failed(status) && (fflush(stdout) != 0 || ferror(stdout)))
        status = MU_ERRNO(errno, "cannot write the output");
    if (mu_failed(status))
        fprintf(stderr, "%s: %s\n", program, status.message);
    return mu_exit_status(status.code);
}
