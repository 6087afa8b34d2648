#include "kernels/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/thread.h"
#include "kernels/sizes.h"

/* About as long as a task takes. After a longer wait, the thread that is waited for has probably
 * lost its core, and can use this one. */
#define POLL_TIME (100 * MU_MICROSECOND)

typedef struct helper {
    mu_pool *pool;
    uint32_t number;
    pthread_t thread;
} helper;

/* Padded, so that no two share a cache line. */
typedef struct range {
    atomic_size_t next;
    size_t end;
    char padding[2 * MU_CACHE_LINE - 2 * sizeof(size_t)];
} range;

typedef struct ranged_run {
    mu_pool *pool;
    mu_pool_task task;
    void *context;
} ranged_run;

struct mu_pool {
    /* The run in progress. A helper reads these only while it holds one of the run's tasks. */
    mu_pool_task task;
    void *context;
    size_t count;

    atomic_size_t unclaimed;
    atomic_size_t unfinished;
    atomic_bool roused;
    atomic_uint sleepers;

    pthread_mutex_t lock;
    pthread_cond_t work;     /* helpers sleep here */
    pthread_cond_t finished; /* the caller sleeps here */
    bool stopping;           /* under the lock */

    range *ranges; /* one for each thread */
    helper *helpers;
    uint32_t helper_count;
};

/* Counts down, so that a claim needs no other fact about the run: a helper that wakes late takes a
 * task of whichever run is then in progress. */
static bool claim_task(mu_pool *pool, size_t *index) {
    size_t left = atomic_load(&pool->unclaimed);
    while (left > 0) {
        if (atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) {
            *index = pool->count - left;
            return true;
        }
    }
    return false;
}

/* Returns whether this thread ended the run's last task. */
static bool run_tasks(mu_pool *pool, uint32_t thread) {
    size_t done = 0;
    for (size_t index = 0; claim_task(pool, &index); done++)
        pool->task(pool->context, index, thread);
    return done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done;
}

/* Passing through the lock lets a thread that has just decided to sleep get there first. */
static void wake(mu_pool *pool, pthread_cond_t *condition) {
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(condition);
}

static void wake_helpers(mu_pool *pool) {
    if (atomic_load(&pool->sleepers) > 0)
        wake(pool, &pool->work);
}

static bool has_work(mu_pool *pool) {
    return atomic_load(&pool->unclaimed) > 0;
}

static bool has_work_or_rests(mu_pool *pool) {
    return has_work(pool) || !atomic_load(&pool->roused);
}

static bool is_finished(mu_pool *pool) {
    return atomic_load(&pool->unfinished) == 0;
}

static bool poll_briefly(mu_pool *pool, bool (*ready)(mu_pool *pool)) {
    for (mu_time end = mu_now() + POLL_TIME; !ready(pool); sched_yield())
        if (mu_now() > end)
            return false;
    return true;
}

/* May return with no work to do. Returns false when the pool stops. */
static bool await_work(mu_pool *pool) {
    if (poll_briefly(pool, has_work_or_rests) && has_work(pool))
        return true;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!pool->stopping && !has_work(pool))
        pthread_cond_wait(&pool->work, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    bool stopping = pool->stopping;
    pthread_mutex_unlock(&pool->lock);
    return !stopping;
}

static void await_finish(mu_pool *pool) {
    if (poll_briefly(pool, is_finished))
        return;
    pthread_mutex_lock(&pool->lock);
    while (!is_finished(pool))
        pthread_cond_wait(&pool->finished, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void *help(void *argument) {
    const helper *self = argument;
    while (await_work(self->pool))
        if (run_tasks(self->pool, self->number))
            wake(self->pool, &self->pool->finished);
    return NULL;
}

static mu_status start_helper(mu_pool *pool) {
    helper *next = &pool->helpers[pool->helper_count];
    *next = (helper){.pool = pool, .number = pool->helper_count + 1};
    MU_TRY(mu_thread_start("muster-pool", help, next, &next->thread));
    pool->helper_count++;
    return MU_OK;
}

mu_status mu_pool_create(uint32_t threads, mu_pool **out) {
    if (threads == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a pool needs at least one thread");
    MU_SCOPED(mu_pool_drop) mu_pool *pool = NULL;
    MU_TRY(MU_NEW(pool));
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    pthread_cond_init(&pool->finished, NULL);
    MU_TRY(MU_NEW_ARRAY(pool->ranges, threads));
    MU_TRY(MU_NEW_ARRAY(pool->helpers, threads - 1));
    while (mu_pool_threads(pool) < threads)
        MU_TRY(start_helper(pool));
    *out = MU_TAKE(pool);
    return MU_OK;
}

void mu_pool_destroy(mu_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->work);
    for (uint32_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    pthread_cond_destroy(&pool->finished);
    pthread_cond_destroy(&pool->work);
    pthread_mutex_destroy(&pool->lock);
    free(pool->helpers);
    free(pool->ranges);
    free(pool);
}

uint32_t mu_pool_threads(const mu_pool *pool) {
    return pool->helper_count + 1;
}

void mu_pool_run(mu_pool *pool, size_t count, mu_pool_task task, void *context) {
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    if (count > 1)
        wake_helpers(pool);
    if (!run_tasks(pool, 0))
        await_finish(pool);
}

static void drain_ranges(void *context, size_t index, uint32_t thread) {
    (void)index;
    const ranged_run *run = context;
    uint32_t threads = mu_pool_threads(run->pool);
    for (uint32_t i = 0; i < threads; i++) {
        range *from = &run->pool->ranges[(thread + i) % threads];
        while (atomic_load(&from->next) < from->end) {
            size_t claimed = atomic_fetch_add(&from->next, 1);
            if (claimed < from->end)
                run->task(run->context, claimed, thread);
        }
    }
}

void mu_pool_run_ranges(mu_pool *pool, size_t count, mu_pool_task task, void *context) {
    size_t threads = mu_pool_threads(pool);
    for (size_t i = 0; i < threads; i++) {
        atomic_store(&pool->ranges[i].next, mu_divide_up(count * i, threads));
        pool->ranges[i].end = mu_divide_up(count * (i + 1), threads);
    }
    mu_pool_run(pool, MU_MIN(count, threads), drain_ranges, &(ranged_run){pool, task, context});
}

void mu_pool_rouse(mu_pool *pool) {
    atomic_store(&pool->roused, true);
    wake_helpers(pool);
}

void mu_pool_rest(mu_pool *pool) {
    atomic_store(&pool->roused, false);
}
