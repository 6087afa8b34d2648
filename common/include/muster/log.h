/* How much goes to a log, and in what form. */
#ifndef MUSTER_LOG_H
#define MUSTER_LOG_H

typedef enum mu_log_level {
    MU_LOG_DEBUG = 0,
    MU_LOG_INFO = 1,
    MU_LOG_WARNING = 2,
    MU_LOG_ERROR = 3,
} mu_log_level;

typedef enum mu_log_format {
    MU_LOG_AUTO = 0, /* text on a terminal, and JSON anywhere else */
    MU_LOG_TEXT = 1,
    MU_LOG_JSON = 2, /* an object on each line, with "time", "level", "source" and "message" */
} mu_log_format;

#endif
