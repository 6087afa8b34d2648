/* How long to wait before trying again. */
#ifndef MU_BASE_BACKOFF_H
#define MU_BASE_BACKOFF_H

#include "base/clock.h"
#include "base/memory.h"

#define MU_BACKOFF_FIRST (100 * MU_MILLISECOND)
#define MU_BACKOFF_LONGEST (5 * MU_SECOND)

/* Zeroed starts afresh. */
typedef struct mu_backoff {
    mu_time ceiling;
} mu_backoff;

/* When to try next. The ceiling doubles each time, and the wait is from half of it to all of it, so
 * that those who failed together do not return together. The clock's low digits are random enough.
 */
static inline mu_time mu_backoff_next(mu_backoff *backoff, mu_time now) {
    backoff->ceiling = MU_MIN(MU_MAX(2 * backoff->ceiling, MU_BACKOFF_FIRST), MU_BACKOFF_LONGEST);
    return now + backoff->ceiling - backoff->ceiling / 2000 * (now / MU_MICROSECOND % 1000);
}

#endif
