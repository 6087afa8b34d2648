#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

MU_PRINTF(1, 0) static mu_status format_list(const char *format, va_list values) {
    mu_status status = {.code = MU_UNKNOWN};
    vsnprintf(status.message, sizeof status.message, format, values);
    mu_text_clean(status.message);
    return status;
}

mu_status mu_status_format(const char *format, ...) {
    va_list values;
    va_start(values, format);
    mu_status status = format_list(format, values);
    va_end(values);
    return status;
}

static mu_code code_of_errno(int errnum) {
    switch (errnum) {
    case ENOENT:
    case ENOTDIR:
        return MU_NOT_FOUND;
    case EEXIST:
        return MU_ALREADY_EXISTS;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
        return MU_RESOURCE_EXHAUSTED;
    case EIO:
        return MU_DATA_LOSS;
    default:
        /* EACCES too: PERMISSION_DENIED is kept for what an identity may not do. */
        return MU_FAILED_PRECONDITION;
    }
}

mu_status mu_status_format_errno(int errnum, const char *format, ...) {
    va_list values;
    va_start(values, format);
    mu_status what = format_list(format, values);
    va_end(values);
    char buffer[128];
    return MU_ERROR(code_of_errno(errnum), "%s: %s", what.message,
                    strerror_r(errnum, buffer, sizeof buffer));
}

mu_status mu_within(mu_status status, const char *format, ...) {
    if (!mu_failed(status))
        return status;
    va_list values;
    va_start(values, format);
    mu_status where = format_list(format, values);
    va_end(values);
    return MU_ERROR(status.code, "%s: %s", where.message, status.message);
}

mu_code mu_code_from_wire(long number) {
    return number >= MU_SUCCESS && number <= MU_UNAUTHENTICATED ? (mu_code)number : MU_UNKNOWN;
}

int mu_exit_status(mu_code code) {
    switch (code) {
    case MU_SUCCESS:
        return 0;
    case MU_PERMISSION_DENIED:
    case MU_UNAUTHENTICATED:
        return MU_EXIT_NOT_ALLOWED;
    case MU_UNAVAILABLE:
    case MU_DEADLINE_EXCEEDED:
        return MU_EXIT_UNREACHABLE;
    default:
        return MU_EXIT_FAILED;
    }
}
