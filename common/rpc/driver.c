#include "rpc/driver.h"

static void *drive(void *engine) {
    mu_engine_run(engine);
    return NULL;
}

mu_status mu_driver_start(mu_driver *driver, const char *name) {
    int failure = pthread_create(&driver->thread, NULL, drive, driver->engine);
    if (failure)
        return MU_ERRNO(failure, "cannot start the thread %s", name);
    pthread_setname_np(driver->thread, name);
    driver->running = true;
    return MU_OK;
}

void mu_driver_stop(mu_driver *driver) {
    if (!driver->running)
        return;
    mu_engine_stop(driver->engine);
    pthread_join(driver->thread, NULL);
    driver->running = false;
}
