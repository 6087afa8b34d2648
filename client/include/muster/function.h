/* A function that a group's members can run. Build it into a shared library, which need link
 * nothing of Muster's:
 *
 *     mu_status greet(mu_invocation *call) {
 *         call->result = strdup("hello");
 *         call->result_size = 5;
 *         return (mu_status){MU_SUCCESS, ""};
 *     }
 *
 * Each member loads the library once and makes one call at a time, so static variables last from
 * one call to the next. */
#ifndef MUSTER_FUNCTION_H
#define MUSTER_FUNCTION_H

#include <stddef.h>

#include <muster/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_invocation {
    size_t size; /* of this struct, which may grow */
    /* Borrowed for the call. It is aligned for any type, and a zero byte follows it. */
    const void *argument;
    size_t argument_size;
    /* The function may set these. The member frees the result with free(). */
    void *result;
    size_t result_size;
} mu_invocation;

typedef mu_status mu_function(mu_invocation *call);

#ifdef __cplusplus
}
#endif

#endif
