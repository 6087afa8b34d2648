/* Making and passing on a mu_status. */
#ifndef MU_BASE_STATUS_H
#define MU_BASE_STATUS_H

#include <stdbool.h>

#include <muster/status.h>

#define MU_PRINTF(format_at, values_at) __attribute__((format(printf, format_at, values_at)))

#define MU_OK ((mu_status){.code = MU_SUCCESS})

/* Returns from the calling function if `expression` fails. */
#define MU_TRY(expression)              \
    do {                                \
        mu_status tried = (expression); \
        if (tried.code != MU_SUCCESS)   \
            return tried;               \
    } while (0)

/* A failure with a printf-style message. Bytes that could harm a terminal become '?'. */
#define MU_ERROR(code, ...) mu_status_with_code((code), mu_status_format(__VA_ARGS__))

/* The failure "<message>: <description of errnum>", with the code that fits `errnum`. */
#define MU_ERRNO(errnum, ...) mu_status_failed(mu_status_format_errno((errnum), __VA_ARGS__))

mu_status mu_status_format(const char *format, ...) MU_PRINTF(1, 2);
mu_status mu_status_format_errno(int errnum, const char *format, ...) MU_PRINTF(2, 3);

/* `status`, with "<message>: " before its own message if it is a failure. */
MU_MUST_USE mu_status mu_within(mu_status status, const char *format, ...) MU_PRINTF(2, 3);

/* These two are inline so that the compiler and the analyser can see that the result is a failure,
 * and so which outputs are set. */
MU_MUST_USE static inline mu_status mu_status_with_code(mu_code code, mu_status status) {
    status.code = code;
    return status;
}

MU_MUST_USE static inline mu_status mu_status_failed(mu_status status) {
    return mu_status_with_code(status.code == MU_SUCCESS ? MU_UNKNOWN : status.code, status);
}

static inline bool mu_failed(mu_status status) {
    return status.code != MU_SUCCESS;
}

/* A code as a peer sent it. Numbers that gRPC does not define become MU_UNKNOWN. */
mu_code mu_code_from_wire(long number);

enum {
    MU_EXIT_FAILED = 1,
    MU_EXIT_USAGE = 2,
    MU_EXIT_NOT_ALLOWED = 3,
    MU_EXIT_UNREACHABLE = 4
};

/* The exit status of a program that ends with `code`. */
int mu_exit_status(mu_code code);

#endif
