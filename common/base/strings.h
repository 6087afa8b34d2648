/* A list of strings that owns them. */
#ifndef MU_BASE_STRINGS_H
#define MU_BASE_STRINGS_H

#include <stddef.h>

#include "base/status.h"

/* Zeroed is empty. */
typedef struct mu_strings {
    char **items;
    size_t count;
    size_t capacity;
} mu_strings;

/* Each of these copies its text. */
MU_MUST_USE mu_status mu_strings_add(mu_strings *strings, const char *text);
MU_MUST_USE mu_status mu_strings_format(mu_strings *strings, const char *format, ...)
    MU_PRINTF(2, 3);
MU_MUST_USE mu_status mu_strings_add_unique(mu_strings *strings, const char *text);
MU_MUST_USE mu_status mu_strings_add_all(mu_strings *strings, char *const *items, size_t count);

/* Adds each part of `text` between any of `separators`, trimmed, unless that leaves it empty. */
MU_MUST_USE mu_status mu_strings_split(mu_strings *strings, const char *text,
                                       const char *separators);

/* Puts a NULL after the last, as in argv, until another is added. */
MU_MUST_USE mu_status mu_strings_terminate(mu_strings *strings);

bool mu_strings_contain(char *const *items, size_t count, const char *text);

typedef struct mu_list_text {
    char text[224];
} mu_list_text;

/* For messages: "a, b, c", or "none". A long list is cut short. */
mu_list_text mu_format_list(char *const *items, size_t count);

/* Leaves the list empty. Suits MU_SCOPED. */
void mu_strings_clear(mu_strings *strings);

#endif
