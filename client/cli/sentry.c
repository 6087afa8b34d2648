#include "client/cli/sentry.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"

/* Wakes the thread to end it. From outside, it is a signal like the others. */
#define DISMISSAL SIGUSR1

bool mu_signal_is_ignored(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* Returns -1 once `deadline` has come. */
static int await_signal(const mu_sentry *sentry, mu_time deadline) {
    for (mu_time left; (left = deadline - mu_now()) > 0;) {
        struct timespec span = {left / MU_SECOND, left % MU_SECOND};
        int number = sigtimedwait(&sentry->signals, NULL, &span);
        if (number > 0)
            return number;
    }
    return -1;
}

static void *keep_watch(void *context) {
    mu_sentry *sentry = context;
    int number = await_signal(sentry, MU_NEVER);
    if (!sentry->running)
        return NULL;
    sentry->signal = number;
    mu_time signalled = mu_now();
    int next = -1;
    /* The grace may grow meanwhile. */
    while (next < 0 && mu_now() < signalled + sentry->grace)
        next = await_signal(sentry, signalled + sentry->grace);
    if (sentry->running)
        _exit(128 + number);
    return NULL;
}

mu_status mu_sentry_start(mu_sentry *sentry) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&sentry->signals);
    sigaddset(&sentry->signals, DISMISSAL);
    for (size_t i = 0; i < MU_COUNT(numbers); i++)
        if (!mu_signal_is_ignored(numbers[i]))
            sigaddset(&sentry->signals, numbers[i]);
    pthread_sigmask(SIG_BLOCK, &sentry->signals, NULL);
    sentry->running = true;
    mu_status status = mu_thread_start("muster-signals", keep_watch, sentry, &sentry->thread);
    sentry->running = !mu_failed(status);
    return status;
}

void mu_sentry_stop(mu_sentry *sentry) {
    if (!sentry->running)
        return;
    sentry->running = false;
    pthread_kill(sentry->thread, DISMISSAL);
    pthread_join(sentry->thread, NULL);
}
