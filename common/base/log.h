/* Lines for an operator. */
#ifndef MU_BASE_LOG_H
#define MU_BASE_LOG_H

#include <pthread.h>
#include <stdio.h>

#include <muster/log.h>

#include "base/status.h"

/* Where lines go. Start from MU_LOG_SINK. Once a log has it, change it with the functions below. */
typedef struct mu_log_sink {
    pthread_mutex_t lock;
    FILE *file;         /* NULL means standard error */
    mu_log_level level; /* the lowest that is written */
    mu_log_format format;
} mu_log_sink;

#define MU_LOG_SINK ((mu_log_sink){PTHREAD_MUTEX_INITIALIZER, NULL, MU_LOG_INFO, MU_LOG_AUTO})

/* A plain value. Zeroed, it discards everything. */
typedef struct mu_log {
    mu_log_sink *sink;  /* borrowed */
    const char *source; /* starts each line */
} mu_log;

/* Writes one printable line, whatever the values hold. Safe from any thread, as the next three
 * are. */
void mu_log_write(const mu_log *log, mu_log_level level, const char *format, ...) MU_PRINTF(3, 4);

MU_MUST_USE mu_status mu_log_sink_set_level(mu_log_sink *sink, mu_log_level level);

/* Appends to `path` from now on. A failure changes nothing. */
MU_MUST_USE mu_status mu_log_sink_open(mu_log_sink *sink, const char *path);

/* Closes its file, if any, and goes back to standard error. */
void mu_log_sink_close(mu_log_sink *sink);

MU_MUST_USE mu_status mu_log_parse_level(const char *name, mu_log_level *out);
MU_MUST_USE mu_status mu_log_parse_format(const char *name, mu_log_format *out);

#endif
