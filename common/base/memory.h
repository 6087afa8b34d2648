/* Sizes, allocation, and cleanup by scope. */
#ifndef MU_BASE_MEMORY_H
#define MU_BASE_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/status.h"

#define MU_KIB ((size_t)1 << 10)
#define MU_MIB ((size_t)1 << 20)
#define MU_GIB ((size_t)1 << 30)

#define MU_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MU_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MU_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline size_t mu_divide_up(size_t count, size_t unit) {
    return (count + unit - 1) / unit;
}

static inline size_t mu_round_up(size_t count, size_t unit) {
    return mu_divide_up(count, unit) * unit;
}

/* The `type` whose `member` is at `pointer`. */
#define MU_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Calls `drop` with the variable's address when the variable goes out of scope. */
#define MU_SCOPED(drop) __attribute__((cleanup(drop)))

/* Defines `type`_drop for MU_SCOPED, which passes a pointer that is not NULL to `destroy`, and
 * leaves NULL. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses. */
#define MU_DEFINE_DROP(type, destroy)                                         \
    __attribute__((unused)) static inline void type##_drop(type **variable) { \
        if (*variable)                                                        \
            destroy(*variable);                                               \
        *variable = NULL;                                                     \
    }                                                                         \
    struct mu_swallow_semicolon
/* NOLINTEND(bugprone-macro-parentheses) */

/* Moves a pointer out of a variable, leaving NULL. */
#define MU_TAKE(variable)                        \
    __extension__({                              \
        __typeof__(variable) taken = (variable); \
        (variable) = NULL;                       \
        taken;                                   \
    })

/* Points `variable` at zeroed memory for `count` items, to be released with free(). A count of
 * zero succeeds too. Evaluates to a mu_status. */
#define MU_NEW_ARRAY(variable, count) \
    mu_allocated((variable) = mu_allocate((count), sizeof *(variable)))
#define MU_NEW(variable) MU_NEW_ARRAY(variable, 1)

/* Makes room in the array `variable`, of `capacity` items, for `count`. Evaluates to a mu_status;
 * on failure the array is unchanged. */
#define MU_RESERVE(variable, capacity, count) \
    mu_reserve(&(variable), &(capacity), (count), sizeof *(variable))

void *mu_allocate(size_t count, size_t size);
MU_MUST_USE mu_status mu_reserve(void *variable, size_t *capacity, size_t count, size_t size);

/* Turns the result of an allocation into a status. */
MU_MUST_USE static inline mu_status mu_allocated(const void *memory) {
    return memory ? MU_OK : (mu_status){MU_RESOURCE_EXHAUSTED, "out of memory"};
}

/* For MU_SCOPED: frees a pointer of any type. */
void mu_free_drop(void *variable);

/* For MU_SCOPED: closes a descriptor that is not negative, and leaves -1. */
void mu_fd_drop(int *fd);

/* Moves a descriptor out of a variable, leaving -1. */
static inline int mu_fd_take(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

#endif
