/* How much goes to a log. */
#ifndef MUSTER_LOG_H
#define MUSTER_LOG_H

typedef enum mu_log_level {
    MU_LOG_DEBUG = 0,
    MU_LOG_INFO = 1,
    MU_LOG_WARNING = 2,
    MU_LOG_ERROR = 3,
} mu_log_level;

#endif
