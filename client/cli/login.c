/* `muster login`. */
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "client/cli/command.h"

static mu_status log_in(const mu_connect_options *cluster, const char *out) {
    mu_path folder;
    MU_TRY(out ? mu_path_format(&folder, "%s", out)
               : mu_path_in_user_config(MU_LOGIN_FOLDER, &folder));
    MU_SCOPED(mu_connection_close) mu_connection connection = {0};
    mu_credentials *credentials = &connection.credentials;
    MU_TRY(mu_connection_open(cluster, &connection));
    /* Before enrolling, so that a folder that cannot be made leaves no member behind. */
    MU_TRY(mu_folder_create(folder.text));
    MU_TRY(mu_enroll(connection.channel, mu_connection_deadline(&connection), credentials));
    MU_TRY(mu_credentials_save(credentials, folder.text));
    const mu_identity *identity = &credentials->identity;
    fprintf(stderr, "Logged in to %s as %s %s%s%s. The credentials are in %s.\n",
            mu_channel_address(connection.channel), mu_role_name(identity->role), identity->id,
            identity->scope.kind ? ", for " : "", mu_scope_describe(&identity->scope).text,
            folder.text);
    return MU_OK;
}

int mu_login_main(char **argv) {
    mu_connect_options cluster = {.size = sizeof cluster};
    const char *out = NULL;
    const mu_option flags[] = {
        MU_TEXT_OPTION("out", &out, "DIR",
                       "Write ca.pem, cert.pem and key.pem here, for grpcurl or "
                       "MUSTER_CREDENTIALS, and leave the default login alone."),
        MU_TEXT_OPTION("address", &cluster.address, "HOST:PORT",
                       "The coordinator, if not where the token says."),
    };
    mu_command_line line = {
        .name = "muster login",
        .summary = "Verifies the coordinator, and trades TOKEN, or a file that holds one, for a "
                   "certificate. The key is made here and never leaves. The CLI, libmuster and "
                   "Python then use these credentials by default.",
        MU_OPERAND("TOKEN", &cluster.token),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    /* An empty one would have connecting look for other credentials. */
    if (!*cluster.token)
        return mu_options_mistake(line.name, MU_ERROR(MU_INVALID_ARGUMENT, "the token is empty"));
    return mu_process_conclude(line.name, log_in(&cluster, out));
}
