#include "coordinator/training/config.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define ROUND_KEY "server_round"

enum {
    MAX_LINES = 256,
    MAX_LINE_BYTES = 1024
};

typedef struct line {
    uint64_t round;
    const char *key, *value;
    size_t key_length;
} line;

/* The key's length is 0 if the line is malformed. */
static line parse_line(const char *text) {
    line out = {.key = text};
    size_t digits = strspn(text, "0123456789");
    if (digits > 0 && text[digits] == ':')
        out = (line){.round = strtoull(text, NULL, 10), .key = text + digits + 1};
    const char *equals = strchr(out.key, '=');
    out.key_length = equals ? (size_t)(equals - out.key) : 0;
    out.value = equals ? equals + 1 : "";
    return out;
}

static bool share_key(line a, line b) {
    return a.key_length == b.key_length && memcmp(a.key, b.key, a.key_length) == 0;
}

mu_status mu_config_check(const mu_run_settings *settings) {
    if (settings->config_count > MAX_LINES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a config has at most %d lines", MAX_LINES);
    for (size_t i = 0; i < settings->config_count; i++) {
        const char *text = settings->config[i];
        if (parse_line(text).key_length == 0 || strlen(text) > MAX_LINE_BYTES ||
            !mu_text_is_printable(text))
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "the config '%.200s' is not KEY=VALUE or ROUND:KEY=VALUE, on one line "
                            "of at most %d bytes",
                            text, MAX_LINE_BYTES);
        if (share_key(parse_line(text), parse_line(ROUND_KEY "=")))
            return MU_ERROR(MU_INVALID_ARGUMENT, "the run sets " ROUND_KEY " itself");
    }
    return MU_OK;
}

static bool is_in_force(const mu_run_settings *settings, size_t index, uint64_t round) {
    line own = parse_line(settings->config[index]);
    for (size_t i = 0; i < settings->config_count; i++) {
        line other = parse_line(settings->config[i]);
        bool later = other.round > own.round || (other.round == own.round && i > index);
        if (later && other.round <= round && share_key(own, other))
            return false;
    }
    return own.round <= round;
}

/* May cut `text`, which the entry then borrows. */
static mu_pb_config_entry read_value(char *text) {
    size_t length = strlen(text);
    bool numeric = length > 0 && strspn(text, "0123456789+-.eE") == length;
    char *end = NULL;
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (numeric && !*end && !errno)
        return MU_PB(config_entry, .value_case = MU_PB_CONFIG_ENTRY_HAS_INTEGER,
                     .integer = integer);
    double real = mu_text_to_real(text, &end);
    if (numeric && !*end && isfinite(real))
        return MU_PB(config_entry, .value_case = MU_PB_CONFIG_ENTRY_HAS_REAL, .real = real);
    bool yes = strcasecmp(text, "true") == 0;
    if (yes || strcasecmp(text, "false") == 0)
        return MU_PB(config_entry, .value_case = MU_PB_CONFIG_ENTRY_HAS_FLAG, .flag = yes);
    bool quoted = length >= 2 && text[0] == '"' && text[length - 1] == '"';
    text[length - quoted] = '\0';
    return MU_PB(config_entry, .value_case = MU_PB_CONFIG_ENTRY_HAS_TEXT, .text = text + quoted);
}

mu_status mu_config_for_round(const mu_run_settings *settings, uint64_t round, mu_messages *out) {
    for (size_t i = 0; i < settings->config_count; i++) {
        if (!is_in_force(settings, i, round))
            continue;
        line parsed = parse_line(settings->config[i]);
        char text[MAX_LINE_BYTES + 1];
        MU_SET_TEXT(text, parsed.key);
        text[parsed.key_length] = '\0';
        mu_pb_config_entry entry = read_value(text + parsed.key_length + 1);
        entry.key = text;
        MU_TRY(mu_messages_add(out, &entry.base));
    }
    return mu_messages_add(out, &MU_PB(config_entry, .key = ROUND_KEY,
                                       .value_case = MU_PB_CONFIG_ENTRY_HAS_INTEGER,
                                       .integer = (int64_t)round)
                                     .base);
}
