#include "client/cli/command.h"

#include "base/process.h"
#include "base/text.h"
#include "rpc/json.h"

static void print_commands(FILE *file, const char *name, const char *summary,
                           const mu_command *commands, size_t count) {
    fprintf(file, "Usage: %s COMMAND [OPTIONS]\n\n%s\n\nCommands:\n", name, summary);
    for (size_t i = 0; i < count; i++)
        fprintf(file, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fprintf(file, "\nSee '%s COMMAND --help'.\n", name);
}

int mu_command_dispatch(const char *name, const char *summary, const mu_command *commands,
                        size_t count, char **argv) {
    const char *word = argv[1];
    if (!word || mu_text_equal(word, "--help") || mu_text_equal(word, "-h") ||
        mu_text_equal(word, "help")) {
        print_commands(word ? stdout : stderr, name, summary, commands, count);
        return word ? 0 : MU_EXIT_USAGE;
    }
    if (mu_text_equal(word, "--version")) {
        puts("muster " MU_VERSION);
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        if (mu_text_equal(word, commands[i].name))
            return commands[i].main(argv + 1);
    return mu_options_mistake(name, MU_ERROR(MU_INVALID_ARGUMENT, "unknown command '%.40s'", word));
}

bool mu_command_parse(mu_command_line line, char **argv, mu_connect_options *cluster,
                      int *exit_status) {
    *cluster = (mu_connect_options){.size = sizeof *cluster};
    enum {
        SHARED_FLAGS = 3,
        OWN_FLAGS = MU_MAX_OPTIONS - SHARED_FLAGS
    };
    mu_option flags[MU_MAX_OPTIONS];
    size_t count = MU_MIN(line.option_count, OWN_FLAGS);
    for (size_t i = 0; i < count; i++)
        flags[i] = line.options[i];
    flags[count++] =
        (mu_option)MU_TEXT_OPTION("address", &cluster->address, "HOST:PORT",
                                  "The coordinator, if not where the credentials say.");
    flags[count++] =
        (mu_option)MU_TEXT_OPTION("credentials", &cluster->credentials, "DIR",
                                  "A folder with ca.pem, cert.pem and key.pem. Default: the last "
                                  "login, or the admin of your own coordinator on this machine.");
    flags[count++] = (mu_option)MU_TEXT_OPTION(
        "token", &cluster->token, "TOKEN",
        "A token, or a file with one, to present in place of a certificate.");
    line.options = flags;
    line.option_count = count;
    bool parsed = mu_options_parse(&line, argv, exit_status);
    /* The variable must not beat --credentials. */
    if (cluster->token == getenv("MUSTER_TOKEN") &&
        cluster->credentials != getenv("MUSTER_CREDENTIALS"))
        cluster->token = NULL;
    return parsed;
}

int mu_command_run(mu_command_line line, char **argv, mu_status (*check)(void *settings),
                   mu_status (*act)(mu_connection *connection, void *settings), void *settings) {
    mu_connect_options cluster;
    int exit_status = 0;
    if (!mu_command_parse(line, argv, &cluster, &exit_status))
        return exit_status;
    mu_status understood = check ? check(settings) : MU_OK;
    if (mu_failed(understood))
        return mu_options_mistake(line.name, understood);
    MU_SCOPED(mu_connection_close) mu_connection connection = {0};
    mu_status status = mu_connection_open(&cluster, &connection);
    return mu_process_conclude(line.name, mu_failed(status) ? status : act(&connection, settings));
}

typedef struct showing {
    mu_show show;
    bool json;
} showing;

static mu_status call_show(mu_connection *connection, void *context) {
    const showing *self = context;
    return self->show(connection, self->json);
}

int mu_command_show(const char *name, const char *summary, char **argv, mu_show show) {
    showing self = {.show = show};
    const mu_option flags[] = {MU_JSON_OPTION(&self.json)};
    mu_command_line line = {.name = name, .summary = summary, MU_FLAGS(flags)};
    return mu_command_run(line, argv, NULL, call_show, &self);
}

typedef struct acting {
    mu_act_on act;
    const char *operand;
} acting;

/* Here, so that a bad one is a mistake of usage, and needs no cluster to be told. */
static mu_status check_name(void *context) {
    return mu_name_check(((const acting *)context)->operand);
}

static mu_status call_act(mu_connection *connection, void *context) {
    const acting *self = context;
    return self->act(connection, self->operand);
}

int mu_command_on_name(const char *name, const char *summary, char **argv, mu_act_on act) {
    acting self = {.act = act};
    mu_command_line line = {.name = name, .summary = summary, MU_OPERAND("NAME", &self.operand)};
    return mu_command_run(line, argv, check_name, call_act, &self);
}

int mu_command_on_id(const char *name, const char *summary, char **argv, mu_act_on act) {
    acting self = {.act = act};
    mu_command_line line = {.name = name, .summary = summary, MU_OPERAND("ID", &self.operand)};
    return mu_command_run(line, argv, NULL, call_act, &self);
}

mu_status mu_print_message(const ProtobufCMessage *message) {
    return mu_json_print(mu_json_of(message));
}

void mu_print_quoted(FILE *file, const char *text) {
    fputc('\'', file);
    for (; *text; text++)
        fputs(*text == '\'' ? "'\\''" : (char[]){*text, '\0'}, file);
    fputc('\'', file);
}
