#include "rpc/driver.h"

#include "base/thread.h"

static void *drive(void *engine) {
    mu_engine_run(engine);
    return NULL;
}

mu_status mu_driver_start(mu_driver *driver, const char *name) {
    MU_TRY(mu_thread_start(name, drive, driver->engine, &driver->thread));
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
