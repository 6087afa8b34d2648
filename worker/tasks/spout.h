/* A member's standard output or error. It is passed on by whole lines, so that those of different
 * members do not mix. */
#ifndef MU_WORKER_TASKS_SPOUT_H
#define MU_WORKER_TASKS_SPOUT_H

#include "base/buffer.h"
#include "rpc/watcher.h"

/* Lives inside its owner, who sets all but the last three, and who has the watch call
 * mu_spout_read. */
typedef struct mu_spout {
    mu_watch watch;
    mu_engine *engine;
    void (*emit)(struct mu_spout *spout, uint8_t *bytes, size_t size);
    bool dry; /* it has no writer left */
    mu_buffer held;
    mu_timer timer;
} mu_spout;

/* Reads once, and returns whether there was anything. */
bool mu_spout_read(mu_spout *spout);

/* Emits the start of a line that it holds, and so is left with nothing to free. */
void mu_spout_flush(mu_spout *spout);

#endif
