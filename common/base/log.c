#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/text.h"

static const char *const level_names[] = {
    [MU_LOG_DEBUG] = "debug",
    [MU_LOG_INFO] = "info",
    [MU_LOG_WARNING] = "warning",
    [MU_LOG_ERROR] = "error",
};

void mu_log_write(const mu_log *log, mu_log_level level, const char *format, ...) {
    if (!log->sink)
        return;
    MU_LOCKED(&log->sink->lock);
    if (level < log->sink->level)
        return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    mu_text_clean(line);
    FILE *file = log->sink->file ? log->sink->file : stderr;
    fprintf(file, "%s %s %s: %s\n", mu_format_date(mu_unix_now()).text, log->source,
            level_names[level], line);
    fflush(file);
}

mu_status mu_log_sink_set_level(mu_log_sink *sink, mu_log_level level) {
    if ((size_t)level >= MU_COUNT(level_names))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a log level", (int)level);
    MU_LOCKED(&sink->lock);
    sink->level = level;
    return MU_OK;
}

static void replace_file(mu_log_sink *sink, FILE *file) {
    MU_LOCKED(&sink->lock);
    if (sink->file)
        fclose(sink->file);
    sink->file = file;
}

mu_status mu_log_sink_open(mu_log_sink *sink, const char *path) {
    /* A pipe that nobody reads must not hold up those who log. */
    MU_SCOPED(mu_fd_drop)
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "a");
    if (!file)
        return MU_ERRNO(errno, "cannot open the log file %s", path);
    mu_fd_take(&fd);
    replace_file(sink, file);
    return MU_OK;
}

void mu_log_sink_close(mu_log_sink *sink) {
    replace_file(sink, NULL);
}

mu_status mu_log_parse_level(const char *name, mu_log_level *out) {
    for (size_t i = 0; i < MU_COUNT(level_names); i++) {
        if (mu_text_equal(name, level_names[i])) {
            *out = (mu_log_level)i;
            return MU_OK;
        }
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not debug, info, warning or error", name);
}
