#include "client/messaging/beacon.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/lock.h"
#include "base/thread.h"

struct mu_beacon {
    mu_engine *engine;
    int descriptor;
    pthread_t thread;
    bool running;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    bool armed, closing;
    mu_time until;
    mu_time looking_until; /* 0 unless the thread is looking out */
};

void mu_beacon_flash(mu_beacon *beacon) {
    eventfd_write(beacon->descriptor, 1);
}

void mu_beacon_quiet(mu_beacon *beacon) {
    eventfd_read(beacon->descriptor, &(eventfd_t){0});
}

static void fire(mu_beacon *beacon) {
    if (beacon->armed)
        mu_beacon_flash(beacon);
    beacon->armed = false;
}

static void *look_out(void *context) {
    mu_beacon *beacon = context;
    MU_LOCKED(&beacon->lock);
    while (!beacon->closing) {
        if (!beacon->armed) {
            pthread_cond_wait(&beacon->changed, &beacon->lock);
            continue;
        }
        mu_time until = beacon->looking_until = beacon->until;
        pthread_mutex_unlock(&beacon->lock);
        mu_engine_look_out(beacon->engine, until);
        pthread_mutex_lock(&beacon->lock);
        beacon->looking_until = 0;
        fire(beacon);
    }
    return NULL;
}

mu_status mu_beacon_create(mu_engine *engine, mu_beacon **out) {
    MU_SCOPED(mu_beacon_drop) mu_beacon *beacon = NULL;
    MU_TRY(MU_NEW(beacon));
    *beacon = (mu_beacon){.engine = engine,
                          .descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    if (beacon->descriptor < 0)
        return MU_ERRNO(errno, "cannot make the engine's descriptor");
    MU_TRY(mu_thread_start("muster-beacon", look_out, beacon, &beacon->thread));
    beacon->running = true;
    *out = MU_TAKE(beacon);
    return MU_OK;
}

void mu_beacon_destroy(mu_beacon *beacon) {
    pthread_mutex_lock(&beacon->lock);
    beacon->closing = true;
    pthread_cond_signal(&beacon->changed);
    pthread_mutex_unlock(&beacon->lock);
    mu_engine_wake(beacon->engine);
    if (beacon->running)
        pthread_join(beacon->thread, NULL);
    mu_fd_drop(&beacon->descriptor);
    pthread_cond_destroy(&beacon->changed);
    pthread_mutex_destroy(&beacon->lock);
    free(beacon);
}

int mu_beacon_descriptor(const mu_beacon *beacon) {
    return beacon->descriptor;
}

bool mu_beacon_arm(mu_beacon *beacon) {
    MU_LOCKED(&beacon->lock);
    mu_beacon_quiet(beacon);
    beacon->armed = mu_engine_doze(beacon->engine, &beacon->until);
    if (beacon->armed && beacon->until < beacon->looking_until)
        mu_engine_wake(beacon->engine);
    pthread_cond_signal(&beacon->changed);
    return beacon->armed;
}

void mu_beacon_fire(mu_beacon *beacon) {
    MU_LOCKED(&beacon->lock);
    fire(beacon);
}
