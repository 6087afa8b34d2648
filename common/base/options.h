/* Command lines, described by a table. Every flag --some-name also reads MUSTER_SOME_NAME. */
#ifndef MU_BASE_OPTIONS_H
#define MU_BASE_OPTIONS_H

#include <stdint.h>

#include "base/log.h"
#include "base/status.h"
#include "base/strings.h"

enum {
    MU_MAX_OPTIONS = 64
};

/* Each kind says what an option's `value` points to. */
typedef enum mu_option_kind {
    MU_OPTION_SWITCH,     /* bool */
    MU_OPTION_TEXT,       /* const char *, borrowed from argv or the environment */
    MU_OPTION_LIST,       /* mu_strings: the flag repeats, or its variable has commas */
    MU_OPTION_COUNT,      /* uint64_t */
    MU_OPTION_BYTES,      /* uint64_t, from "8G" */
    MU_OPTION_DURATION,   /* uint64_t seconds, from "12h" */
    MU_OPTION_SECONDS,    /* double, from "0.5" or "12h" */
    MU_OPTION_REAL,       /* double, not below 0 */
    MU_OPTION_LOG_LEVEL,  /* mu_log_level */
    MU_OPTION_LOG_FORMAT, /* mu_log_format */
} mu_option_kind;

typedef struct mu_option {
    const char *name; /* without the dashes */
    mu_option_kind kind;
    void *value;          /* holds the default beforehand */
    const char *argument; /* how help names the value: "DIR" */
    const char *help;
    uint64_t least, most; /* the range of a whole number, if `most` is not 0 */
} mu_option;

/* Rows for options that have no range. */
#define MU_OPTION(name, kind, value, argument, help) \
    { (name), (kind), (value), (argument), (help), 0, 0 }
#define MU_TEXT_OPTION(name, value, argument, help) \
    MU_OPTION(name, MU_OPTION_TEXT, value, argument, help)
#define MU_SWITCH_OPTION(name, value, help) MU_OPTION(name, MU_OPTION_SWITCH, value, NULL, help)
#define MU_LOG_OPTION(level) \
    MU_OPTION("log-level", MU_OPTION_LOG_LEVEL, level, "LEVEL", "debug, info, warning or error.")
#define MU_LOG_FORMAT_OPTION(format)                                \
    MU_OPTION("log-format", MU_OPTION_LOG_FORMAT, format, "FORMAT", \
              "text or json. Default: auto, which is text only on a terminal.")

typedef struct mu_command_line {
    const char *name;         /* "muster model load" */
    const char *summary;      /* a paragraph for --help */
    const char *operands;     /* how help names them: "PATH" */
    size_t operand_count;     /* how many there must be */
    size_t optional_operands; /* but so many of the first may be left out, and are then NULL */
    const char **operand_values;
    char ***command; /* if set, receives the rest of argv after "--" */
    const mu_option *options;
    size_t option_count;
    /* If set, `flag` reads the variable of `alias`: its own means something else. */
    struct {
        const char *flag, *alias;
    } renamed;
    /* If set, -LETTER VALUE stands for --flag VALUE. */
    struct {
        char letter;
        const char *flag;
    } brief;
} mu_command_line;

/* Parses argv from its second word. Returns true to go on. Otherwise it has printed the help, the
 * version or the mistake, and the program should exit with `*exit_status`. */
bool mu_options_parse(const mu_command_line *line, char **argv, int *exit_status);

/* Prints a mistake on the command line, with a pointer to --help. Returns MU_EXIT_USAGE. */
int mu_options_mistake(const char *name, mu_status mistake);

#endif
