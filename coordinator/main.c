#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "base/path.h"
#include "base/process.h"
#include "client/connection.h"
#include "collectives/host.h"
#include "coordinator/coordinator.h"

#define PROGRAM "muster-coordinator"

enum {
    LONGEST_HEARTBEAT_TIMEOUT = 86400
};

static mu_status run(void *coordinator) {
    mu_coordinator_run(coordinator);
    return MU_OK;
}

static void stop(void *coordinator) {
    mu_coordinator_stop(coordinator);
}

/* Leaves a link where this user's CLI looks, wherever the state folder is. */
static mu_status point_cli_at(const char *admin) {
    mu_path folder;
    mu_path link;
    MU_TRY(mu_path_in_user_state("", &folder));
    MU_TRY(mu_path_in_user_state(MU_LOCAL_ADMIN_FOLDER, &link));
    MU_TRY(mu_folder_create(folder.text));
    if ((unlink(link.text) != 0 && errno != ENOENT) || symlink(admin, link.text) != 0)
        return MU_ERRNO(errno, "cannot make the link %s", link.text);
    return MU_OK;
}

static mu_status introduce(mu_coordinator *coordinator, const mu_log *log) {
    const char *admin = mu_coordinator_admin(coordinator);
    mu_status linked = admin ? point_cli_at(admin) : MU_OK;
    if (mu_failed(linked))
        mu_log_write(log, MU_LOG_WARNING, "%s; for the CLI, set MUSTER_CREDENTIALS to %s",
                     linked.message, admin);
    MU_SCOPED(mu_free_drop) char *token = NULL;
    MU_TRY(mu_coordinator_invite_first_worker(coordinator, &token));
    if (token) {
        mu_log_write(log, MU_LOG_INFO, "to add a worker within a day, run this on its machine:");
        printf("muster-worker --join %s --model-dir DIR\n", token);
        fflush(stdout);
    }
    return MU_OK;
}

static mu_status serve(mu_coordinator_options options) {
    mu_path state;
    if (!options.state_dir) {
        MU_TRY(mu_path_in_user_state("coordinator", &state));
        options.state_dir = state.text;
    }
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = NULL;
    MU_TRY(mu_coordinator_create(&options, &coordinator));
    MU_TRY(introduce(coordinator, &options.log));
    return mu_process_serve(run, stop, coordinator);
}

int main(int argc, char **argv) {
    (void)argc;
    mu_process_prepare();
    mu_process_keep_memory();
    mu_process_hold_signals();
    mu_coordinator_options options = {.log = {stderr, MU_LOG_INFO, "coordinator"}};
    const mu_option flags[] = {
        MU_TEXT_OPTION("state-dir", &options.state_dir, "DIR",
                       "Keeps the CA, the members, the models and the jobs. Default: "
                       "~/.local/state/muster/coordinator."),
        MU_TEXT_OPTION("listen", &options.listen, "HOST:PORT",
                       "Default: port 7100 on every interface. Port 0 picks a free one."),
        MU_OPTION("san", MU_OPTION_LIST, &options.sans, "NAME",
                  "Another name or address by which others reach it, for its certificate and for "
                  "tokens. May be repeated."),
        MU_OPTION("model-dir", MU_OPTION_LIST, &options.model_dirs, "DIR",
                  "A folder with checkpoints under it; nothing else is read. May be repeated."),
        {"heartbeat-timeout", MU_OPTION_DURATION, &options.heartbeat_timeout, "TIME",
         "A worker that is silent this long is dead. Default: 10s.", 1, LONGEST_HEARTBEAT_TIMEOUT},
        MU_COLLECTIVE_MEMORY_OPTION(&options.collective_memory),
        MU_TEXT_OPTION("tls-dir", &options.tls_dir, "DIR",
                       "Use your own ca.pem, cert.pem and key.pem from here, and make no CA."),
        MU_LOG_OPTION(&options.log),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Runs a Muster cluster: admits members, places models on workers, routes "
                   "calls to them, and serves collectives. Its first start makes a CA and an "
                   "admin's credentials, and "
                   "prints the command that joins a worker.",
        .options = flags,
        .option_count = MU_COUNT(flags),
    };
    int exit_status = 0;
    if (mu_options_parse(&line, argv, &exit_status))
        exit_status = mu_process_conclude(PROGRAM, serve(options));
    mu_strings_clear(&options.sans);
    mu_strings_clear(&options.model_dirs);
    return exit_status;
}
