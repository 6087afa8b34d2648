#include "base/strings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

mu_status mu_strings_format(mu_strings *strings, const char *format, ...) {
    MU_TRY(MU_RESERVE(strings->items, strings->capacity, strings->count + 1));
    va_list values;
    va_start(values, format);
    int length = vasprintf(&strings->items[strings->count], format, values);
    va_end(values);
    if (length < 0)
        return mu_allocated(NULL);
    strings->count++;
    return MU_OK;
}

mu_status mu_strings_add(mu_strings *strings, const char *text) {
    return mu_strings_format(strings, "%s", text);
}

mu_status mu_strings_add_unique(mu_strings *strings, const char *text) {
    if (mu_strings_contain(strings->items, strings->count, text))
        return MU_OK;
    return mu_strings_add(strings, text);
}

mu_status mu_strings_add_all(mu_strings *strings, char *const *items, size_t count) {
    for (size_t i = 0; i < count; i++)
        MU_TRY(mu_strings_add(strings, items[i]));
    return MU_OK;
}

mu_status mu_strings_split(mu_strings *strings, const char *text, const char *separators) {
    MU_SCOPED(mu_free_drop) char *copy = NULL;
    MU_TRY(mu_text_format(&copy, "%s", text));
    char *rest = copy;
    for (char *part; (part = strsep(&rest, separators));) {
        mu_text_trim(part);
        if (*part)
            MU_TRY(mu_strings_add(strings, part));
    }
    return MU_OK;
}

mu_status mu_strings_terminate(mu_strings *strings) {
    MU_TRY(MU_RESERVE(strings->items, strings->capacity, strings->count + 1));
    strings->items[strings->count] = NULL;
    return MU_OK;
}

bool mu_strings_contain(char *const *items, size_t count, const char *text) {
    for (size_t i = 0; i < count; i++)
        if (mu_text_equal(items[i], text))
            return true;
    return false;
}

mu_list_text mu_format_list(char *const *items, size_t count) {
    if (count == 0)
        return (mu_list_text){"none"};
    mu_list_text list = {""};
    for (size_t i = 0; i < count; i++)
        mu_text_append(list.text, sizeof list.text, "%s%s", i ? ", " : "", items[i]);
    return list;
}

void mu_strings_clear(mu_strings *strings) {
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (mu_strings){0};
}
