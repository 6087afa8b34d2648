/* Upkeep that a daemon does each second, on a thread that may touch the disk. */
#ifndef MU_DAEMON_CARETAKER_H
#define MU_DAEMON_CARETAKER_H

#include "base/log.h"
#include "rpc/engine.h"

typedef struct mu_caretaker mu_caretaker;

/* A failure of `tend` is logged as a warning, unless it is the same as the last time's. */
MU_MUST_USE mu_status mu_caretaker_create(mu_engine *engine, mu_status (*tend)(void *context),
                                          void *context, mu_log log, mu_caretaker **out);

/* Steps the engine until `tend` has returned. */
void mu_caretaker_destroy(mu_caretaker *caretaker);
MU_DEFINE_DROP(mu_caretaker, mu_caretaker_destroy);

#endif
