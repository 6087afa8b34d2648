#include "base/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    HELP_INDENT = 26,
    HELP_WIDTH = 100
};

typedef struct parser {
    const mu_command_line *line;
    char **next;
    size_t operands;
    bool given[MU_MAX_OPTIONS];
} parser;

static mu_status set_switch(const char *text, bool *value) {
    static char *const on[] = {"1", "true", "yes", "on"};
    static char *const off[] = {"0", "false", "no", "off"};
    *value = mu_strings_contain(on, MU_COUNT(on), text);
    if (!*value && !mu_strings_contain(off, MU_COUNT(off), text))
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not true or false", text);
    return MU_OK;
}

static mu_status set_number(const mu_option *option, const char *text,
                            mu_status (*parse)(const char *text, uint64_t *out)) {
    uint64_t *value = option->value;
    MU_TRY(parse(text, value));
    if (option->most && (*value < option->least || *value > option->most))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is not from %" PRIu64 " to %" PRIu64, text,
                        option->least, option->most);
    return MU_OK;
}

static mu_status set_option(const mu_option *option, const char *text) {
    /* A file of variables saved on Windows ends each value with a carriage return. */
    MU_SCOPED(mu_free_drop) char *word = NULL;
    MU_TRY(mu_text_format(&word, "%s", text));
    mu_text_trim(word);
    switch (option->kind) {
    case MU_OPTION_SWITCH:
        return set_switch(word, option->value);
    case MU_OPTION_TEXT:
        *(const char **)option->value = text;
        return MU_OK;
    case MU_OPTION_LIST:
        return mu_strings_add(option->value, text);
    case MU_OPTION_COUNT:
        return set_number(option, word, mu_parse_count);
    case MU_OPTION_BYTES:
        return set_number(option, word, mu_parse_bytes);
    case MU_OPTION_DURATION:
        return set_number(option, word, mu_parse_duration);
    case MU_OPTION_SECONDS:
        return mu_parse_seconds(word, option->value);
    case MU_OPTION_REAL:
        return mu_parse_real(word, option->value);
    case MU_OPTION_LOG_LEVEL:
        return mu_log_parse_level(word, option->value);
    case MU_OPTION_LOG_FORMAT:
        return mu_log_parse_format(word, option->value);
    }
    return MU_ERROR(MU_INTERNAL, "the option has no kind");
}

static mu_status set_from_environment(const mu_command_line *line, const mu_option *option) {
    bool renamed = line->renamed.flag && mu_text_equal(line->renamed.flag, option->name);
    char variable[64] = "";
    mu_text_append(variable, sizeof variable, "MUSTER_%s",
                   renamed ? line->renamed.alias : option->name);
    for (char *at = variable; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    const char *text = getenv(variable);
    if (!mu_text_is_set(text))
        return MU_OK;
    if (option->kind == MU_OPTION_LIST)
        return mu_strings_split(option->value, text, ",");
    return mu_within(set_option(option, text), "%s", variable);
}

static mu_status take_flag(parser *state, const char *word) {
    bool brief = word[1] == state->line->brief.letter;
    const char *name = brief ? state->line->brief.flag : word + 2;
    size_t length = strcspn(name, "=");
    for (size_t i = 0; (brief || word[1] == '-') && i < state->line->option_count; i++) {
        const mu_option *option = &state->line->options[i];
        if (strlen(option->name) != length || strncmp(option->name, name, length) != 0)
            continue;
        const char *text = "true";
        if (brief && word[2])
            text = word + 2 + (word[2] == '=');
        else if (name[length] == '=')
            text = name + length + 1;
        else if (option->kind != MU_OPTION_SWITCH && !(text = *state->next++))
            return MU_ERROR(MU_INVALID_ARGUMENT, "--%s needs %s", option->name, option->argument);
        state->given[i] = true;
        return mu_within(set_option(option, text), "--%s", option->name);
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "unknown option %.*s", (int)length + 2, word);
}

static mu_status take_operand(parser *state, const char *word) {
    if (state->operands == state->line->operand_count)
        return MU_ERROR(MU_INVALID_ARGUMENT, "unexpected argument '%.40s'%s", word,
                        state->line->command ? "; a command goes after --" : "");
    state->line->operand_values[state->operands++] = word;
    return MU_OK;
}

/* Moves those that were given past those that were left out. */
static mu_status place_operands(const mu_command_line *line, size_t given) {
    size_t missing = line->operand_count - given;
    if (missing > line->optional_operands)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing %s", line->operands);
    for (size_t i = line->operand_count; i-- > 0;)
        line->operand_values[i] = i < missing ? NULL : line->operand_values[i - missing];
    return MU_OK;
}

static mu_status parse(const mu_command_line *line, char **words) {
    if (line->option_count > MU_MAX_OPTIONS)
        return MU_ERROR(MU_INTERNAL, "the command has too many options");
    parser state = {.line = line, .next = words};
    bool flags_ended = false;
    while (*state.next && !(flags_ended && line->command)) {
        const char *word = *state.next++;
        if (flags_ended || word[0] != '-' || word[1] == '\0')
            MU_TRY(take_operand(&state, word));
        else if (mu_text_equal(word, "--"))
            flags_ended = true;
        else
            MU_TRY(take_flag(&state, word));
    }
    if (line->command)
        *line->command = state.next;
    MU_TRY(place_operands(line, state.operands));
    for (size_t i = 0; i < line->option_count; i++)
        if (!state.given[i])
            MU_TRY(set_from_environment(line, &line->options[i]));
    return MU_OK;
}

/* Prints `text` from `column` on, breaking it at spaces and indenting the lines that follow. */
static void print_wrapped(const char *text, int column, int indent) {
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + length >= HELP_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        else if (column > indent)
            column += printf(" ");
        column += printf("%.*s", length, text);
        text += length;
        text += strspn(text, " ");
    }
    putchar('\n');
}

static void print_help(const mu_command_line *line) {
    printf("Usage: %s [OPTIONS]%s%s\n\n", line->name, line->operands ? " " : "",
           line->operands ? line->operands : "");
    print_wrapped(line->summary, 0, 0);
    printf("\nOptions:\n");
    for (size_t i = 0; i < line->option_count; i++) {
        const mu_option *option = &line->options[i];
        int column = printf("  --%s %s", option->name, option->argument ? option->argument : "");
        if (column >= HELP_INDENT)
            column = printf("\n") - 1;
        column += printf("%*s", HELP_INDENT - column, "");
        print_wrapped(option->help, column, HELP_INDENT);
    }
    printf("\nEach option --some-name can also be set as MUSTER_SOME_NAME; the flag wins.\n");
}

int mu_options_mistake(const char *name, mu_status mistake) {
    fprintf(stderr, "%s: %s\nTry '%s --help'.\n", name, mistake.message, name);
    return MU_EXIT_USAGE;
}

bool mu_options_parse(const mu_command_line *line, char **argv, int *exit_status) {
    *exit_status = 0;
    for (char **word = argv + 1; *word && !mu_text_equal(*word, "--"); word++) {
        if (mu_text_equal(*word, "--help") || mu_text_equal(*word, "-h")) {
            print_help(line);
            return false;
        }
        if (mu_text_equal(*word, "--version")) {
            puts("muster " MU_VERSION);
            return false;
        }
    }
    mu_status status = parse(line, argv + 1);
    if (mu_failed(status))
        *exit_status = mu_options_mistake(line->name, status);
    return !mu_failed(status);
}
