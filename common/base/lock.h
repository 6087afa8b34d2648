/* Holding a mutex by scope. */
#ifndef MU_BASE_LOCK_H
#define MU_BASE_LOCK_H

#include <pthread.h>

#include "base/memory.h"

/* Holds `mutex` from here to the end of the enclosing block. */
#define MU_LOCKED(mutex) \
    MU_SCOPED(mu_unlock) __attribute__((unused)) pthread_mutex_t *locked = mu_lock(mutex)

static inline pthread_mutex_t *mu_lock(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mu_unlock(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

#endif
