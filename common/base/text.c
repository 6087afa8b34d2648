#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

bool mu_text_copy(char *out, size_t size, const char *text) {
    size_t length = strnlen(text, size - 1);
    memcpy(out, text, length);
    out[length] = '\0';
    return text[length] == '\0';
}

void mu_text_append(char *out, size_t size, const char *format, ...) {
    size_t used = strlen(out);
    va_list values;
    va_start(values, format);
    vsnprintf(out + used, size - used, format, values);
    va_end(values);
}

mu_status mu_text_format(char **out, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (vasprintf(out, format, values) < 0)
        *out = NULL;
    va_end(values);
    return mu_allocated(*out);
}

bool mu_text_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

bool mu_text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool mu_text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && mu_text_equal(text + length - suffix_length, suffix);
}

/* The length of the printable character that starts `text`, or 0 if none does. */
static size_t printable_length(const char *text) {
    /* The lowest printable code point of each length rules out controls and overlong forms. */
    static const uint32_t lowest[] = {0, 0x20, 0xA0, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return bytes[0] >= lowest[1] && bytes[0] != 0x7F;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return 0;
    size_t length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t point = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3FU);
    }
    bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point >= lowest[length] && point <= 0x10FFFF && !surrogate ? length : 0;
}

bool mu_text_is_printable(const char *text) {
    for (size_t length = 0; *text; text += length)
        if ((length = printable_length(text)) == 0)
            return false;
    return true;
}

static void clean_except(char *text, const char *kept) {
    while (*text) {
        size_t length = strchr(kept, *text) ? 1 : printable_length(text);
        if (length == 0)
            *text++ = '?';
        text += length;
    }
}

void mu_text_clean(char *text) {
    clean_except(text, "");
}

void mu_text_clean_lines(char *text) {
    clean_except(text, "\r\n");
}

void mu_text_escape(char *out, size_t size, const char *text) {
    for (const char *end = out + size; *text && end - out > 2; text++) {
        if (*text == '"' || *text == '\\')
            *out++ = '\\';
        *out++ = *text;
    }
    *out = '\0';
}

void mu_text_trim(char *text) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const char *start = text;
    if (mu_text_starts_with(start, byte_order_mark))
        start += strlen(byte_order_mark);
    while (isspace((unsigned char)*start))
        start++;
    size_t length = strlen(start);
    while (length > 0 && isspace((unsigned char)start[length - 1]))
        length--;
    memmove(text, start, length);
    text[length] = '\0';
}

void mu_text_hex(const uint8_t *bytes, size_t size, char *out) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        *out++ = digits[bytes[i] >> 4];
        *out++ = digits[bytes[i] & 15];
    }
    *out = '\0';
}

mu_status mu_parse_count(const char *text, uint64_t *out) {
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a whole number", text);
    *out = value;
    return MU_OK;
}

double mu_text_to_real(const char *text, char **end) {
    /* The C locale is built in, so making it cannot fail. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}

#define LARGEST_QUANTITY 0x1p62

/* Reads the number that starts `text`, and returns what follows it, or NULL if there is none. */
static const char *split_quantity(const char *text, double *number) {
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end = NULL;
    *number = mu_text_to_real(text, &end);
    return end + strspn(end, " ");
}

static bool scale_quantity(double number, double unit, uint64_t *out) {
    if (number * unit >= LARGEST_QUANTITY)
        return false;
    *out = (uint64_t)(number * unit);
    return true;
}

mu_status mu_parse_bytes(const char *text, uint64_t *out) {
    static const char prefixes[] = "KMGT";
    double number = 0;
    double unit = 1;
    const char *suffix = split_quantity(text, &number);
    const char *prefix =
        suffix && *suffix ? strchr(prefixes, toupper((unsigned char)*suffix)) : NULL;
    if (prefix) {
        unit = (double)(UINT64_C(1) << 10 * (prefix - prefixes + 1));
        suffix += suffix[1] == 'i' ? 2 : 1;
    }
    if (suffix && (!*suffix || strcasecmp(suffix, "B") == 0) && scale_quantity(number, unit, out))
        return MU_OK;
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a size such as 512M or 8G", text);
}

mu_status mu_parse_seconds(const char *text, double *out) {
    static const struct {
        const char *suffix;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    double number = 0;
    const char *suffix = split_quantity(text, &number);
    for (size_t i = 0; suffix && i < MU_COUNT(units); i++) {
        if (mu_text_equal(suffix, units[i].suffix) &&
            number * units[i].seconds < LARGEST_QUANTITY) {
            *out = number * units[i].seconds;
            return MU_OK;
        }
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a duration such as 90s, 12h or 7d", text);
}

mu_status mu_parse_duration(const char *text, uint64_t *out) {
    double seconds = 0;
    MU_TRY(mu_parse_seconds(text, &seconds));
    *out = (uint64_t)seconds;
    return MU_OK;
}

mu_status mu_parse_real(const char *text, double *out) {
    char *end = NULL;
    errno = 0;
    double value = mu_text_to_real(text, &end);
    if ((!isdigit((unsigned char)*text) && *text != '.') || *end || errno)
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a number such as 0, 0.9 or 3e-4", text);
    *out = value;
    return MU_OK;
}

mu_bytes_text mu_format_bytes(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    int decimals = unit == 0 ? 0 : (value < 10) + (value < 100);
    mu_bytes_text result = {""};
    mu_text_append(result.text, sizeof result.text, "%.*f %s", decimals, value, units[unit]);
    return result;
}
