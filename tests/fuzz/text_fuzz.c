/* What people type: addresses, quantities, command lines, a proxy's variables, resources and a
 * run's config. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/log.h"
#include "base/options.h"
#include "client/groups/resources.h"
#include "coordinator/training/config.h"
#include "rpc/proxy.h"
#include "support/input.h"
#include "tensor/json.h"

static mu_status take_address(mu_reader input) {
    MU_SCOPED(mu_free_drop) char *text = take_text(&input);
    mu_address address;
    mu_address again;
    MU_TRY(mu_address_parse(text, MU_COORDINATOR_PORT, &address));
    MUST(mu_address_parse(mu_address_format(&address).text, 0, &again));
    CHECK(again.port == address.port);
    CHECK(mu_text_equal(again.host, *address.host ? address.host : "0.0.0.0"));
    return MU_OK;
}

/* Jansson is the judge of what is UTF-8, and of what an escaped string means. */
static mu_status take_words(mu_reader input) {
    MU_SCOPED(mu_free_drop) char *text = take_text(&input);
    size_t length = strlen(text);
    mu_text_clean(text);
    CHECK(mu_text_is_printable(text) && strlen(text) == length);

    MU_SCOPED(mu_free_drop) char *escaped = NULL;
    MU_SCOPED(mu_free_drop) char *quoted = NULL;
    MUST(MU_NEW_ARRAY(escaped, 2 * (length + 1)));
    mu_text_escape(escaped, 2 * (length + 1), text);
    MUST(mu_text_format(&quoted, "\"%s\"", escaped));
    MU_SCOPED(json_t_drop) json_t *json = json_loads(quoted, JSON_DECODE_ANY, NULL);
    CHECK(json && mu_text_equal(json_string_value(json), text));
    return MU_OK;
}

static void take_lines(mu_reader *input, mu_strings *out) {
    MU_SCOPED(mu_free_drop) char *text = take_text(input);
    for (char *rest = text; rest;)
        MUST(mu_strings_add(out, strsep(&rest, "\n")));
    MUST(mu_strings_terminate(out));
}

/* The process's own, while an input stands in for them. */
typedef struct surroundings {
    char **variables;
    FILE *output, *errors;
} surroundings;

static surroundings surround(char **variables) {
    static FILE *nowhere;
    if (!nowhere)
        CHECK((nowhere = fopen("/dev/null", "we")));
    surroundings own = {environ, stdout, stderr};
    environ = variables;
    stdout = stderr = nowhere;
    return own;
}

static void restore(const surroundings *own) {
    environ = own->variables;
    stdout = own->output;
    stderr = own->errors;
}

/* The arguments and the environment, a line each. */
static mu_status take_command_line(mu_reader input) {
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    bool takes_command = take_choice(&input, 2);
    take_lines(&input, &words);
    take_lines(&input, &variables);
    MU_SCOPED(restore) __attribute__((unused)) surroundings own = surround(variables.items);

    MU_SCOPED(mu_strings_clear) mu_strings list = {0};
    mu_log_sink sink = MU_LOG_SINK;
    uint64_t count = 1;
    uint64_t quantity = 0;
    double real = 0;
    const char *operands[2] = {NULL};
    char **command = NULL;
    const mu_option options[] = {
        MU_SWITCH_OPTION("switch", &(bool){false}, "On or off."),
        MU_TEXT_OPTION("text", &(const char *){NULL}, "TEXT", "Any."),
        MU_OPTION("list", MU_OPTION_LIST, &list, "TEXT", "May be repeated."),
        {"count", MU_OPTION_COUNT, &count, "N", "In a range.", 1, 9},
        MU_OPTION("bytes", MU_OPTION_BYTES, &quantity, "SIZE", "Any."),
        MU_OPTION("duration", MU_OPTION_DURATION, &quantity, "TIME", "Any."),
        MU_OPTION("seconds", MU_OPTION_SECONDS, &real, "TIME", "Any."),
        MU_OPTION("real", MU_OPTION_REAL, &real, "X", "Any."),
        MU_LOG_OPTION(&sink.level),
        MU_LOG_FORMAT_OPTION(&sink.format),
    };
    const mu_command_line line = {.name = "program",
                                  .summary = "Has an option of every kind.",
                                  .operands = "[A] B",
                                  .operand_count = MU_COUNT(operands),
                                  .optional_operands = 1,
                                  .operand_values = operands,
                                  .command = takes_command ? &command : NULL,
                                  .options = options,
                                  .option_count = MU_COUNT(options),
                                  .renamed = {"text", "alias"},
                                  .brief = {'n', "count"}};
    int exit_status = 0;
    if (!mu_options_parse(&line, words.items, &exit_status))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the program would exit with %d", exit_status);
    CHECK(operands[1] && count >= 1 && count <= 9 && quantity < INT64_MAX);
    CHECK(isfinite(real) && real >= 0);
    CHECK(!takes_command || (command > words.items && command <= words.items + words.count));
    return MU_OK;
}

/* The environment, and an address. */
static mu_status take_proxy(mu_reader input) {
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    take_lines(&input, &variables);
    MU_SCOPED(mu_free_drop) char *text = take_text(&input);
    MU_SCOPED(restore) __attribute__((unused)) surroundings own = surround(variables.items);
    mu_address address;
    if (!mu_failed(mu_address_parse(text, MU_COORDINATOR_PORT, &address)))
        CHECK(mu_proxy_exempts(&address) || !mu_host_is_loopback(address.host));

    MU_SCOPED(mu_proxy_clear) mu_proxy proxy = {0};
    MU_TRY(mu_proxy_read(&proxy));
    CHECK((proxy.variable != NULL) == mu_proxy_is_named());
    if (proxy.variable)
        MUST(mu_address_parse(proxy.address.text, 0, &address));
    /* A line end would let a password add headers. */
    CHECK(!proxy.header || mu_text_is_printable(proxy.header));
    return MU_OK;
}

/* What a worker is started with must be what the coordinator reads from its Hello. */
static mu_status take_resources(mu_reader input) {
    MU_SCOPED(mu_strings_clear) mu_strings lines = {0};
    mu_resources declared = {0};
    mu_resources received;
    mu_resource_messages messages;
    take_lines(&input, &lines);
    MU_TRY(mu_resources_parse(&lines, &declared));
    MUST(mu_resources_read(mu_resources_to_messages(&declared, &messages), declared.count,
                           &received));
    CHECK(received.count == declared.count);
    CHECK(*mu_format_resources(&received).text);
    return MU_OK;
}

static mu_status take_config(mu_reader input) {
    MU_SCOPED(mu_strings_clear) mu_strings lines = {0};
    uint64_t round = take_choice(&input, 10);
    take_lines(&input, &lines);
    mu_run_settings settings = {.config = (const char *const *)lines.items,
                                .config_count = lines.count};
    MU_TRY(mu_config_check(&settings));

    MU_SCOPED(mu_messages_clear) mu_messages entries = {0};
    MUST(mu_config_for_round(&settings, round, &entries));
    mu_pb_config_entry **items = entries.items;
    for (size_t i = 0; i < entries.count; i++)
        for (size_t j = 0; j < i; j++)
            CHECK(!mu_text_equal(items[i]->key, items[j]->key));
    return MU_OK;
}

mu_status fuzz_one(mu_reader input) {
    static mu_status (*const parsers[])(mu_reader) = {
        take_address, take_words, take_command_line, take_proxy, take_resources, take_config};
    size_t choice = take_choice(&input, MU_COUNT(parsers));
    return parsers[choice](input);
}

void fuzz_begin(void) {
    static const char *const seeds[] = {
        "0host.example:7100",
        "0[::1]:0",
        "0 10.0.0.1",
        "1a \"\\ \xC3\xA9 \xE2\x82\xAC \xF0\x9F\x90\x91 \x1B",
        "20program\n--switch\n--list=a\n-n3\n--bytes\n1.5GiB\n--seconds=0.5m\nA\n--\n-B" CUT
        "MUSTER_ALIAS=a\nMUSTER_LOG_LEVEL=debug",
        "21program\n--duration=12h\n--real=3e-4\n--log-format\njson\nB\n--\ncommand" CUT
        "MUSTER_LIST=a,b\nMUSTER_SWITCH=off",
        "3https_proxy=http://user:p%40ss@proxy.example:3128/\n"
        "NO_PROXY=*.a.example, .b.example:7100 10.0.0.0/8,fd00::/16" CUT "c.b.example.",
        "3grpc_proxy=[fd00::1]\nno_grpc_proxy=10.1.2.3" CUT "10.1.2.3:1",
        "4CPU=2\ngpu=0.5\nmemory=8G\nlicence = 3",
        "53rate=0.1\n2:rate=1e-3\nepochs=3\nshuffle=true\nname=\"7\"",
    };
    for (size_t i = 0; i < MU_COUNT(seeds); i++)
        sow_text(seeds[i]);
}
