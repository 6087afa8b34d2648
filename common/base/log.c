#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/text.h"

static const char *const level_names[] = {
    [MU_LOG_DEBUG] = "debug",
    [MU_LOG_INFO] = "info",
    [MU_LOG_WARNING] = "warning",
    [MU_LOG_ERROR] = "error",
};

static const char *const format_names[] = {
    [MU_LOG_AUTO] = "auto",
    [MU_LOG_TEXT] = "text",
    [MU_LOG_JSON] = "json",
};

enum {
    LINE_SIZE = 1024
};

static void write_json(FILE *file, const char *source, mu_log_level level, const char *line) {
    char message[2 * LINE_SIZE];
    mu_text_escape(message, sizeof message, line);
    fprintf(file, "{\"time\":\"%s\",\"level\":\"%s\",\"source\":\"%s\",\"message\":\"%s\"}\n",
            mu_format_date(mu_unix_now()).text, level_names[level], source, message);
}

void mu_log_write(const mu_log *log, mu_log_level level, const char *format, ...) {
    if (!log->sink)
        return;
    MU_LOCKED(&log->sink->lock);
    if (level < log->sink->level)
        return;
    char line[LINE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    mu_text_clean(line);
    FILE *file = log->sink->file ? log->sink->file : stderr;
    if (log->sink->format == MU_LOG_AUTO ? isatty(fileno(file)) : log->sink->format == MU_LOG_TEXT)
        fprintf(file, "%s %s %s: %s\n", mu_format_date(mu_unix_now()).text, log->source,
                level_names[level], line);
    else
        write_json(file, log->source, level, line);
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

mu_status mu_log_parse_format(const char *name, mu_log_format *out) {
    for (size_t i = 0; i < MU_COUNT(format_names); i++) {
        if (mu_text_equal(name, format_names[i])) {
            *out = (mu_log_format)i;
            return MU_OK;
        }
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not auto, text or json", name);
}
