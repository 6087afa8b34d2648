/* POSIX threads, on the simulator's. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include "world/kernel.h"

/* A thread loses its turn at one lock in so many, so that threads interleave as real ones can. */
enum {
    PREEMPTION_ODDS = 16,
    WRITER = -1
};

/* A lock's holders or a semaphore's value, kept in its first bytes. */
static int *count_of(void *object) {
    return object;
}

STAND_IN(int, pthread_create, pthread_t *out, const pthread_attr_t *attributes,
         void *(*run)(void *), void *context) {
    *out = (pthread_t)sim_thread_start(sim_current_process(), run, context);
    return 0;
}

STAND_IN(int, pthread_join, pthread_t thread, void **result) {
    sim_thread_join((sim_thread *)thread); /* NOLINT(performance-no-int-to-ptr) */
    return 0;
}

STAND_IN(pthread_t, pthread_self, void) {
    return (pthread_t)sim_current_thread();
}

STAND_IN(int, pthread_setname_np, pthread_t thread, const char *name) {
    return 0;
}

STAND_IN(int, sched_yield, void) {
    sim_sleep(50 * MU_MICROSECOND);
    return 0;
}

static int lock_alone(void *lock) {
    if (sim_current_thread() && sim_one_in(PREEMPTION_ODDS))
        sim_sleep(0);
    while (*count_of(lock) != 0)
        sim_wait(lock, MU_NEVER);
    *count_of(lock) = WRITER;
    return 0;
}

static int unlock(void *lock) {
    SIM_CHECK(*count_of(lock) != 0, "a lock that was not held was released");
    *count_of(lock) = MU_MAX(*count_of(lock) - 1, 0);
    sim_wake(lock);
    return 0;
}

STAND_IN(int, pthread_mutex_lock, pthread_mutex_t *mutex) {
    return lock_alone(mutex);
}

STAND_IN(int, pthread_mutex_trylock, pthread_mutex_t *mutex) {
    if (*count_of(mutex) != 0)
        return EBUSY;
    *count_of(mutex) = WRITER;
    return 0;
}

STAND_IN(int, pthread_mutex_unlock, pthread_mutex_t *mutex) {
    return unlock(mutex);
}

STAND_IN(int, pthread_rwlock_rdlock, pthread_rwlock_t *lock) {
    while (*count_of(lock) == WRITER)
        sim_wait(lock, MU_NEVER);
    ++*count_of(lock);
    return 0;
}

STAND_IN(int, pthread_rwlock_wrlock, pthread_rwlock_t *lock) {
    return lock_alone(lock);
}

STAND_IN(int, pthread_rwlock_unlock, pthread_rwlock_t *lock) {
    return unlock(lock);
}

static int await_signal(pthread_cond_t *condition, pthread_mutex_t *mutex, mu_time deadline) {
    unlock(mutex);
    bool signalled = sim_wait(condition, deadline);
    lock_alone(mutex);
    return signalled ? 0 : ETIMEDOUT;
}

STAND_IN(int, pthread_cond_wait, pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return await_signal(condition, mutex, MU_NEVER);
}

STAND_IN(int, pthread_cond_clockwait, pthread_cond_t *condition, pthread_mutex_t *mutex,
         clockid_t clock, const struct timespec *until) {
    return await_signal(condition, mutex, until->tv_sec * MU_SECOND + until->tv_nsec);
}

STAND_IN(int, pthread_cond_broadcast, pthread_cond_t *condition) {
    sim_wake(condition);
    return 0;
}

STAND_IN(int, pthread_cond_signal, pthread_cond_t *condition) {
    sim_wake(condition);
    return 0;
}

STAND_IN(int, sem_init, sem_t *semaphore, int shared, unsigned value) {
    *count_of(semaphore) = (int)value;
    return 0;
}

STAND_IN(int, sem_post, sem_t *semaphore) {
    ++*count_of(semaphore);
    sim_wake(semaphore);
    return 0;
}

STAND_IN(int, sem_wait, sem_t *semaphore) {
    while (*count_of(semaphore) == 0)
        sim_wait(semaphore, MU_NEVER);
    --*count_of(semaphore);
    return 0;
}
