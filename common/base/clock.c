#include "base/clock.h"

#include <time.h>

mu_time mu_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * MU_SECOND + now.tv_nsec;
}

int64_t mu_unix_now(void) {
    return time(NULL);
}

int64_t mu_unix_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (now.tv_sec * MU_SECOND + now.tv_nsec) / MU_MILLISECOND;
}

mu_date_text mu_format_date(int64_t unix_time) {
    mu_date_text date = {"an impossible date"};
    time_t seconds = unix_time;
    struct tm parts;
    if (gmtime_r(&seconds, &parts))
        strftime(date.text, sizeof date.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return date;
}
