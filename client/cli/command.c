#include "client/cli/command.h"

#include "base/process.h"
#include "base/text.h"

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

int mu_command_run(mu_command_line line, char **argv,
                   mu_status (*act)(mu_connection *connection, const void *settings),
                   const void *settings) {
    mu_connect_options cluster;
    int exit_status = 0;
    if (!mu_command_parse(line, argv, &cluster, &exit_status))
        return exit_status;
    MU_SCOPED(mu_connection_close) mu_connection connection = {0};
    mu_status status = mu_connection_open(&cluster, &connection);
    return mu_process_conclude(line.name, mu_failed(status) ? status : act(&connection, settings));
}

void mu_print_quoted(FILE *file, const char *text) {
    fputc('\'', file);
    for (; *text; text++)
        fputs(*text == '\'' ? "'\\''" : (char[]){*text, '\0'}, file);
    fputc('\'', file);
}
