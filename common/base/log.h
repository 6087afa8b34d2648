/* Lines for an operator. */
#ifndef MU_BASE_LOG_H
#define MU_BASE_LOG_H

#include <stdio.h>

#include "base/status.h"

typedef enum mu_log_level {
    MU_LOG_DEBUG,
    MU_LOG_INFO,
    MU_LOG_WARNING,
    MU_LOG_ERROR,
} mu_log_level;

/* A plain value. Zeroed, it discards everything. */
typedef struct mu_log {
    FILE *file;
    mu_log_level level; /* the lowest that is written */
    const char *source; /* starts each line */
} mu_log;

/* Writes one printable line, whatever the values hold. Safe from any thread. */
void mu_log_write(const mu_log *log, mu_log_level level, const char *format, ...) MU_PRINTF(3, 4);

MU_MUST_USE mu_status mu_log_parse_level(const char *name, mu_log_level *out);

#endif
