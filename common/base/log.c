#include "base/log.h"

#include <stdarg.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

static const char *const level_names[] = {
    [MU_LOG_DEBUG] = "debug",
    [MU_LOG_INFO] = "info",
    [MU_LOG_WARNING] = "warning",
    [MU_LOG_ERROR] = "error",
};

void mu_log_write(const mu_log *log, mu_log_level level, const char *format, ...) {
    if (!log->file || level < log->level)
        return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    mu_text_clean(line);
    fprintf(log->file, "%s %s %s: %s\n", mu_format_date(mu_unix_now()).text, log->source,
            level_names[level], line);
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
