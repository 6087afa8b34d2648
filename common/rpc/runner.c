#include "rpc/runner.h"

#include <pthread.h>

#include "base/thread.h"

struct mu_runner {
    mu_engine *engine;
    pthread_t thread;
    size_t backlog;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    mu_list queue;
    bool closing;
};

static mu_chore *wait_for_chore(mu_runner *runner) {
    pthread_mutex_lock(&runner->lock);
    while (mu_list_is_empty(&runner->queue) && !runner->closing)
        pthread_cond_wait(&runner->changed, &runner->lock);
    mu_list *link = mu_list_pop(&runner->queue);
    pthread_mutex_unlock(&runner->lock);
    return link ? MU_OWNER(link, mu_chore, task.link) : NULL;
}

static void *run_chores(void *context) {
    mu_runner *runner = context;
    for (mu_chore *chore; (chore = wait_for_chore(runner));) {
        chore->outcome = chore->work(chore);
        mu_engine_post(runner->engine, &chore->task);
    }
    return NULL;
}

static void finish_chore(mu_task *task) {
    mu_chore *chore = MU_OWNER(task, mu_chore, task);
    chore->runner->backlog--;
    chore->done(chore, chore->outcome);
}

mu_status mu_runner_create(mu_engine *engine, const char *name, mu_runner **out) {
    MU_SCOPED(mu_free_drop) mu_runner *runner = NULL;
    MU_TRY(MU_NEW(runner));
    *runner = (mu_runner){
        .engine = engine, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    mu_list_init(&runner->queue);
    MU_TRY(mu_thread_start(name, run_chores, runner, &runner->thread));
    *out = MU_TAKE(runner);
    return MU_OK;
}

void mu_runner_destroy(mu_runner *runner) {
    while (runner->backlog > 0)
        mu_engine_step(runner->engine, MU_NEVER);
    pthread_mutex_lock(&runner->lock);
    runner->closing = true;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->changed);
    pthread_join(runner->thread, NULL);
    pthread_cond_destroy(&runner->changed);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

void mu_runner_submit(mu_runner *runner, mu_chore *chore) {
    chore->runner = runner;
    chore->task.run = finish_chore;
    runner->backlog++;
    pthread_mutex_lock(&runner->lock);
    mu_list_append(&runner->queue, &chore->task.link);
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->changed);
}

size_t mu_runner_backlog(const mu_runner *runner) {
    return runner->backlog;
}
