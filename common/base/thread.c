#include "base/thread.h"

#include <signal.h>

mu_status mu_thread_start(const char *name, void *(*run)(void *context), void *context,
                          pthread_t *out) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(out, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return MU_ERRNO(failure, "cannot start the thread %s", name);
    pthread_setname_np(*out, name);
    return MU_OK;
}
