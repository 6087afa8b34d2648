/* Strings, as people type them and as they are shown. */
#ifndef MU_BASE_TEXT_H
#define MU_BASE_TEXT_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Copies `text` into the char array `array`, cutting it short if need be. */
#define MU_SET_TEXT(array, text) mu_text_copy((array), sizeof(array), (text))

/* Whether all of `text` fitted. `out` is terminated either way. */
bool mu_text_copy(char *out, size_t size, const char *text);

/* Adds to the string in `out`, cutting the addition short if need be. */
void mu_text_append(char *out, size_t size, const char *format, ...) MU_PRINTF(3, 4);

/* The caller frees `*out`. */
MU_MUST_USE mu_status mu_text_format(char **out, const char *format, ...) MU_PRINTF(2, 3);

bool mu_text_equal(const char *a, const char *b);
bool mu_text_starts_with(const char *text, const char *prefix);
bool mu_text_ends_with(const char *text, const char *suffix);

/* Whether `text` is neither NULL nor empty. */
static inline bool mu_text_is_set(const char *text) {
    return text && *text;
}

/* Whether `text` is UTF-8 without control characters. */
bool mu_text_is_printable(const char *text);

/* Makes `text` printable by turning each offending byte into '?'. */
void mu_text_clean(char *text);

/* The same, but line ends stay. */
void mu_text_clean_lines(char *text);

/* Copies printable `text` with a backslash before each double quote and backslash, which is all
 * that JSON and Prometheus need of it. Twice its size is room enough. */
void mu_text_escape(char *out, size_t size, const char *text);

/* Removes a byte-order mark, and white space at both ends, in place. */
void mu_text_trim(char *text);

/* Writes 2 * `size` digits and a terminator. */
void mu_text_hex(const uint8_t *bytes, size_t size, char *out);

/* Decimal digits and nothing else. */
MU_MUST_USE mu_status mu_parse_count(const char *text, uint64_t *out);

/* "4096", "512M", "1.5G", "8GiB": each suffix is a power of 1024. */
MU_MUST_USE mu_status mu_parse_bytes(const char *text, uint64_t *out);

/* "90", "90s", "15m", "12h", "7d", as seconds. */
MU_MUST_USE mu_status mu_parse_duration(const char *text, uint64_t *out);

/* The same, with the fraction kept. */
MU_MUST_USE mu_status mu_parse_seconds(const char *text, double *out);

/* "0.9", ".5", "3e-4": finite, and not below 0. */
MU_MUST_USE mu_status mu_parse_real(const char *text, double *out);

/* strtod, with a point for its decimal mark whatever the locale of the program around it. */
double mu_text_to_real(const char *text, char **end);

typedef struct mu_bytes_text {
    char text[24];
} mu_bytes_text;

/* "512 B", "2.25 GiB" */
mu_bytes_text mu_format_bytes(uint64_t bytes);

#endif
