#include "coordinator/coordinator.h"

#include "base/lock.h"
#include "base/thread.h"

static void wind_down(mu_coordinator *coordinator) {
    mu_coordinator_wind_down(coordinator);
    MU_LOCKED(&coordinator->lock);
    coordinator->phase = MU_PHASE_STOPPED;
    pthread_cond_broadcast(&coordinator->stopped);
}

static void await_stop(mu_coordinator *coordinator) {
    MU_LOCKED(&coordinator->lock);
    while (coordinator->phase != MU_PHASE_STOPPED)
        pthread_cond_wait(&coordinator->stopped, &coordinator->lock);
}

static void *serve(void *context) {
    mu_coordinator *coordinator = context;
    mu_engine_run(coordinator->members.engine);
    wind_down(coordinator);
    return NULL;
}

static mu_status refuse(mu_phase phase) {
    return MU_ERROR(MU_FAILED_PRECONDITION, "the coordinator %s",
                    phase == MU_PHASE_RUNNING ? "is running already"
                                              : "has been stopped; create another");
}

/* Returns the phase that it was in. */
static mu_phase begin_running(mu_coordinator *coordinator) {
    MU_LOCKED(&coordinator->lock);
    mu_phase former = coordinator->phase;
    if (former == MU_PHASE_READY) {
        coordinator->has_caller = true;
        coordinator->phase = MU_PHASE_RUNNING;
    }
    return former;
}

mu_status mu_coordinator_run(mu_coordinator *coordinator) {
    mu_phase former = begin_running(coordinator);
    if (former == MU_PHASE_RUNNING)
        return refuse(former);
    if (former == MU_PHASE_READY)
        serve(coordinator);
    else
        await_stop(coordinator);
    return coordinator->saved;
}

mu_status mu_coordinator_start(mu_coordinator *coordinator) {
    MU_LOCKED(&coordinator->lock);
    if (coordinator->phase != MU_PHASE_READY)
        return refuse(coordinator->phase);
    MU_TRY(mu_thread_start("muster-main", serve, coordinator, &coordinator->thread));
    coordinator->has_thread = true;
    coordinator->phase = MU_PHASE_RUNNING;
    return MU_OK;
}

void mu_coordinator_stop(mu_coordinator *coordinator) {
    pthread_mutex_lock(&coordinator->lock);
    mu_phase former = coordinator->phase;
    /* The caller of mu_coordinator_run may destroy it as soon as that returns. */
    bool waits = !coordinator->has_caller;
    if (former == MU_PHASE_RUNNING)
        mu_engine_stop(coordinator->members.engine);
    coordinator->phase = MU_MAX(former, MU_PHASE_STOPPING);
    pthread_mutex_unlock(&coordinator->lock);
    if (former == MU_PHASE_READY)
        wind_down(coordinator);
    else if (waits)
        await_stop(coordinator);
}

bool mu_coordinator_is_running(mu_coordinator *coordinator) {
    MU_LOCKED(&coordinator->lock);
    return coordinator->phase == MU_PHASE_RUNNING;
}

void mu_coordinator_join(mu_coordinator *coordinator) {
    mu_coordinator_stop(coordinator);
    await_stop(coordinator);
    if (coordinator->has_thread)
        pthread_join(coordinator->thread, NULL);
}
