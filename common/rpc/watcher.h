/* Descriptors as a source of an engine's events. gRPC's queue cannot wait for any but its own, so a
 * thread waits for these, and wakes the engine. All of this is for the engine's thread. */
#ifndef MU_RPC_WATCHER_H
#define MU_RPC_WATCHER_H

#include "rpc/engine.h"

typedef struct mu_watcher mu_watcher;

enum {
    MU_READABLE = 1,
    MU_WRITABLE = 2
};

/* Lives inside its owner. Zero it, then set the descriptor and the function. That runs for as long
 * as the descriptor is ready in a way that is wanted, or has hung up, and may change any watch. */
typedef struct mu_watch {
    int fd;
    void (*ready)(struct mu_watch *watch);
    unsigned wanted;
} mu_watch;

/* The engine's one watcher, which is made at the first call and goes with the engine. */
MU_MUST_USE mu_status mu_engine_watcher(mu_engine *engine, mu_watcher **out);

/* These two are for the engine. */
MU_MUST_USE mu_status mu_watcher_create(mu_engine *engine, mu_watcher **out);
void mu_watcher_destroy(mu_watcher *watcher);
MU_DEFINE_DROP(mu_watcher, mu_watcher_destroy);

/* `wanted` is not 0. */
MU_MUST_USE mu_status mu_watch_set(mu_watcher *watcher, mu_watch *watch, unsigned wanted);

/* Before its descriptor is closed. Accepts a watch that is not set. */
void mu_watch_cancel(mu_watcher *watcher, mu_watch *watch);

#endif
