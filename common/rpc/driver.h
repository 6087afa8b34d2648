/* An engine with a thread of its own to step it. */
#ifndef MU_RPC_DRIVER_H
#define MU_RPC_DRIVER_H

#include <pthread.h>

#include "rpc/engine.h"

/* Zeroed has neither. Before it starts and after it stops, the engine is its owner's to use. */
typedef struct mu_driver {
    mu_engine *engine;
    pthread_t thread;
    bool running;
} mu_driver;

/* Once. `name` is as for mu_thread_start. */
MU_MUST_USE mu_status mu_driver_start(mu_driver *driver, const char *name);

/* Waits for the thread to end, if there is one. */
void mu_driver_stop(mu_driver *driver);

#endif
