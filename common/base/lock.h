/* Holding a mutex by scope. */
#ifndef MU_BASE_LOCK_H
#define MU_BASE_LOCK_H

#include <pthread.h>

#include "base/clock.h"
#include "base/memory.h"

/* Holds `mutex` from here to the end of the enclosing block. */
#define MU_LOCKED(mutex) \
    MU_SCOPED(mu_unlock) __attribute__((unused)) pthread_mutex_t *locked = mu_lock(mutex)

static inline pthread_mutex_t *mu_lock(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}

/* NULL if the deadline comes first. */
static inline pthread_mutex_t *mu_lock_by(pthread_mutex_t *mutex, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    return pthread_mutex_clocklock(mutex, CLOCK_MONOTONIC, &until) == 0 ? mutex : NULL;
}

static inline void mu_unlock(pthread_mutex_t **mutex) {
    if (*mutex)
        pthread_mutex_unlock(*mutex);
}

#endif
