/* The result of everything in Muster that can fail. */
#ifndef MUSTER_STATUS_H
#define MUSTER_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define MU_MUST_USE __attribute__((warn_unused_result))

/* gRPC's status codes, with its numbers. */
typedef enum mu_code {
    MU_SUCCESS = 0,
    MU_CANCELLED = 1,
    MU_UNKNOWN = 2,
    MU_INVALID_ARGUMENT = 3,
    MU_DEADLINE_EXCEEDED = 4,
    MU_NOT_FOUND = 5,
    MU_ALREADY_EXISTS = 6,
    MU_PERMISSION_DENIED = 7,
    MU_RESOURCE_EXHAUSTED = 8,
    MU_FAILED_PRECONDITION = 9,
    MU_ABORTED = 10,
    MU_OUT_OF_RANGE = 11,
    MU_UNIMPLEMENTED = 12,
    MU_INTERNAL = 13,
    MU_UNAVAILABLE = 14,
    MU_DATA_LOSS = 15,
    MU_UNAUTHENTICATED = 16,
} mu_code;

/* A plain value: there is nothing to free, and a copy may go to any thread. The message names the
 * cause in one line of printable UTF-8, and is empty on success. */
typedef struct mu_status {
    mu_code code;
    char message[508];
} mu_status;

#ifdef __cplusplus
}
#endif

#endif
