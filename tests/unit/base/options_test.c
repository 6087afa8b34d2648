#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "support/testing.h"

typedef struct outcome {
    bool go_on;
    int exit_status;
    char out[1024], err[1024];

    bool verbose;
    const char *name;
    mu_list_text folders;
    uint64_t threads, memory, timeout;
    mu_log_level level;
    const char *path;
    const char *command; /* its first word */
} outcome;

/* Sends a stream to memory, until end_capture. */
static int begin_capture(FILE *stream) {
    fflush(stream);
    int saved = dup(fileno(stream));
    MU_SCOPED(mu_fd_drop) int memory = memfd_create("output", 0);
    assert_int_equal(dup2(memory, fileno(stream)), fileno(stream));
    return saved;
}

static void end_capture(FILE *stream, int saved, char *text, size_t size) {
    fflush(stream);
    ssize_t length = pread(fileno(stream), text, size - 1, 0);
    dup2(saved, fileno(stream));
    close(saved);
    assert_true(length >= 0);
}

static outcome parse(char **argv) {
    outcome result = {.threads = 4};
    MU_SCOPED(mu_strings_clear) mu_strings folders = {0};
    const mu_option options[] = {
        {"verbose", MU_OPTION_SWITCH, &result.verbose, .help = "Say more."},
        {"name", MU_OPTION_TEXT, &result.name, "NAME", .help = "A name."},
        {"model-dir", MU_OPTION_LIST, &folders, "DIR", .help = "A folder."},
        {"threads", MU_OPTION_COUNT, &result.threads, "N", "A count.", 1, 64},
        {"memory", MU_OPTION_BYTES, &result.memory, "SIZE", .help = "A size."},
        {"timeout", MU_OPTION_DURATION, &result.timeout, "TIME", .help = "A time."},
        {"log-level", MU_OPTION_LOG_LEVEL, &result.level, "LEVEL", .help = "A level."},
    };
    char **command = NULL;
    const mu_command_line line = {
        .name = "tool",
        .summary = "Does things.",
        .operands = "PATH",
        .operand_count = 1,
        .operand_values = &result.path,
        .command = &command,
        .options = options,
        .option_count = MU_COUNT(options),
        .brief = {'t', "threads"},
    };
    int out = begin_capture(stdout);
    int err = begin_capture(stderr);
    result.go_on = mu_options_parse(&line, argv, &result.exit_status);
    end_capture(stderr, err, result.err, sizeof result.err);
    end_capture(stdout, out, result.out, sizeof result.out);
    result.folders = mu_format_list(folders.items, folders.count);
    result.command = command ? *command : NULL;
    return result;
}

#define PARSE(...) parse((char *[]){"tool", __VA_ARGS__, NULL})

static void assert_mistake(outcome result, const char *words) {
    assert_false(result.go_on);
    assert_int_equal(result.exit_status, 2);
    assert_string_equal(result.out, "");
    assert_non_null(strstr(result.err, words));
    assert_non_null(strstr(result.err, "tool --help"));
}

TEST(each_kind_of_flag_takes_its_value) {
    assert_int_equal(clearenv(), 0);
    outcome result = PARSE("--verbose", "--name=a=b", "--model-dir", "x,y", "-", "--model-dir=z",
                           "--memory", "2K", "--timeout=2m", "--log-level", "error");
    assert_true(result.go_on && result.verbose);
    assert_string_equal(result.name, "a=b");
    assert_string_equal(result.folders.text, "x,y, z");
    assert_string_equal(result.path, "-");
    assert_int_equal(result.threads, 4);
    assert_int_equal(result.memory, 2048);
    assert_int_equal(result.timeout, 120);
    assert_int_equal(result.level, MU_LOG_ERROR);
    assert_null(result.command);
}

TEST(a_letter_stands_for_its_flag) {
    assert_int_equal(PARSE("-t", "3", "p").threads, 3);
    assert_int_equal(PARSE("p", "-t12").threads, 12);
    assert_mistake(PARSE("p", "-t", "65"), "--threads");
}

TEST(a_variable_stands_in_for_a_flag_and_the_flag_wins) {
    assert_int_equal(setenv("MUSTER_THREADS", "8\r", 1), 0);
    assert_int_equal(setenv("MUSTER_MODEL_DIR", "a, b c", 1), 0);
    assert_int_equal(setenv("MUSTER_VERBOSE", "yes", 1), 0);
    outcome result = PARSE("p");
    assert_true(result.verbose);
    assert_int_equal(result.threads, 8);
    assert_string_equal(result.folders.text, "a, b c");

    result = PARSE("p", "--threads=2", "--model-dir=d", "--verbose=false");
    assert_false(result.verbose);
    assert_int_equal(result.threads, 2);
    assert_string_equal(result.folders.text, "d");

    assert_int_equal(setenv("MUSTER_THREADS", "many", 1), 0);
    assert_mistake(PARSE("p"), "MUSTER_THREADS: 'many'");
    assert_int_equal(clearenv(), 0);
}

TEST(a_mistake_is_named_and_exits_with_two) {
    assert_mistake(PARSE("p", "--thread=1"), "unknown option --thread\n");
    assert_mistake(PARSE("p", "-v"), "unknown option -v");
    assert_mistake(PARSE("p", "--name"), "--name needs NAME");
    assert_mistake(PARSE("p", "--threads", "65"), "--threads: 65 is not from 1 to 64");
    assert_mistake(PARSE("p", "--verbose=maybe"), "'maybe' is not true or false");
    assert_mistake(PARSE("p", "q"), "unexpected argument 'q'");
    assert_mistake(PARSE("--verbose"), "missing PATH");
}

TEST(a_long_value_is_read_to_its_end) {
    char value[128] = "";
    mu_text_append(value, sizeof value, "%0100d", 7);
    assert_int_equal(PARSE("p", "--memory", value).memory, 7);
    mu_text_append(value, sizeof value, "x");
    assert_mistake(PARSE("p", "--memory", value), "is not a size");
}

TEST(what_follows_two_dashes_is_the_command) {
    outcome result = PARSE("p", "--", "--help");
    assert_true(result.go_on);
    assert_string_equal(result.command, "--help");
}

TEST(help_and_version_go_to_standard_output_despite_mistakes) {
    outcome result = PARSE("--unknown", "--help");
    assert_false(result.go_on);
    assert_int_equal(result.exit_status, 0);
    assert_true(mu_text_starts_with(result.out, "Usage: tool [OPTIONS] PATH\n\nDoes things.\n"));
    assert_non_null(strstr(result.out, "--model-dir DIR"));
    assert_string_equal(PARSE("--version").out, "muster " MU_VERSION "\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_flag_takes_its_value),
        cmocka_unit_test(a_letter_stands_for_its_flag),
        cmocka_unit_test(a_variable_stands_in_for_a_flag_and_the_flag_wins),
        cmocka_unit_test(a_mistake_is_named_and_exits_with_two),
        cmocka_unit_test(a_long_value_is_read_to_its_end),
        cmocka_unit_test(what_follows_two_dashes_is_the_command),
        cmocka_unit_test(help_and_version_go_to_standard_output_despite_mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
