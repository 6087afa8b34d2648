#include "rpc/watcher.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"

/* Then the engine's other work gets a turn. */
enum {
    EVENTS_PER_TURN = 16
};

struct mu_watcher {
    mu_engine *engine;
    int watched; /* an epoll set of the watches */
    int outer;   /* the thread's: `quit`, and `watched` once each time that it is armed */
    int quit;
    mu_task task;
    atomic_bool posted;
    pthread_t thread;
    bool running;
};

static int arm(mu_watcher *watcher, int operation) {
    struct epoll_event once = {EPOLLIN | EPOLLONESHOT, {.ptr = watcher}};
    return epoll_ctl(watcher->outer, operation, watcher->watched, &once);
}

/* One event at a time, since each may free the watch of the next. */
static void dispatch(mu_task *task) {
    mu_watcher *watcher = MU_OWNER(task, mu_watcher, task);
    struct epoll_event event;
    for (int i = 0; i < EVENTS_PER_TURN && epoll_wait(watcher->watched, &event, 1, 0) == 1; i++) {
        mu_watch *watch = event.data.ptr;
        watch->ready(watch);
    }
    watcher->posted = false;
    arm(watcher, EPOLL_CTL_MOD);
}

static void *keep_watch(void *context) {
    mu_watcher *watcher = context;
    for (struct epoll_event event;;) {
        if (epoll_wait(watcher->outer, &event, 1, -1) != 1)
            continue;
        if (!event.data.ptr)
            return NULL;
        if (!atomic_exchange(&watcher->posted, true))
            mu_engine_post(watcher->engine, &watcher->task);
    }
}

mu_status mu_watcher_create(mu_engine *engine, mu_watcher **out) {
    MU_SCOPED(mu_watcher_drop) mu_watcher *watcher = NULL;
    MU_TRY(MU_NEW(watcher));
    watcher->engine = engine;
    watcher->task.run = dispatch;
    watcher->watched = epoll_create1(EPOLL_CLOEXEC);
    watcher->outer = epoll_create1(EPOLL_CLOEXEC);
    watcher->quit = eventfd(0, EFD_CLOEXEC);
    if (watcher->watched < 0 || watcher->outer < 0 || watcher->quit < 0 ||
        arm(watcher, EPOLL_CTL_ADD) != 0 ||
        epoll_ctl(watcher->outer, EPOLL_CTL_ADD, watcher->quit,
                  &(struct epoll_event){.events = EPOLLIN}) != 0)
        return MU_ERRNO(errno, "cannot watch descriptors");
    MU_TRY(mu_thread_start("muster-watch", keep_watch, watcher, &watcher->thread));
    watcher->running = true;
    *out = MU_TAKE(watcher);
    return MU_OK;
}

void mu_watcher_destroy(mu_watcher *watcher) {
    if (watcher->running) {
        eventfd_write(watcher->quit, 1);
        pthread_join(watcher->thread, NULL);
    }
    while (watcher->posted)
        mu_engine_step(watcher->engine, MU_NEVER);
    mu_fd_drop(&watcher->watched);
    mu_fd_drop(&watcher->outer);
    mu_fd_drop(&watcher->quit);
    free(watcher);
}

mu_status mu_watch_set(mu_watcher *watcher, mu_watch *watch, unsigned wanted) {
    struct epoll_event event = {(wanted & MU_READABLE ? EPOLLIN : 0U) |
                                    (wanted & MU_WRITABLE ? EPOLLOUT : 0U),
                                {.ptr = watch}};
    int operation = watch->wanted ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (wanted != watch->wanted && epoll_ctl(watcher->watched, operation, watch->fd, &event) != 0)
        return MU_ERRNO(errno, "cannot watch a descriptor");
    watch->wanted = wanted;
    return MU_OK;
}

void mu_watch_cancel(mu_watcher *watcher, mu_watch *watch) {
    if (watch->wanted)
        epoll_ctl(watcher->watched, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->wanted = 0;
}
