/* Time. */
#ifndef MU_BASE_CLOCK_H
#define MU_BASE_CLOCK_H

#include <stdint.h>

/* Nanoseconds: a span, or a point on the monotonic clock. */
typedef int64_t mu_time;

#define MU_MICROSECOND INT64_C(1000)
#define MU_MILLISECOND INT64_C(1000000)
#define MU_SECOND INT64_C(1000000000)
#define MU_NEVER INT64_MAX

mu_time mu_now(void);

/* Seconds since 1970, for what must mean the same on another machine or after a restart. */
int64_t mu_unix_now(void);
int64_t mu_unix_now_ms(void);

static inline double mu_seconds(mu_time span) {
    return (double)span / (double)MU_SECOND;
}

/* `seconds` is not negative. The span is at most a century, so it can be added to a time. */
static inline mu_time mu_span_of(double seconds) {
    const double century = 100 * 365 * 86400.0;
    return (mu_time)((seconds < century ? seconds : century) * (double)MU_SECOND);
}

/* For a caller's timeout, of which 0 means none. */
static inline mu_time mu_deadline_in(double seconds) {
    return seconds > 0 ? mu_now() + mu_span_of(seconds) : MU_NEVER;
}

typedef struct mu_date_text {
    char text[32];
} mu_date_text;

/* "2031-05-04T17:00:00Z" */
mu_date_text mu_format_date(int64_t unix_time);

#endif
