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

static mu_status run(void *coordinator) {
    return mu_coordinator_run(coordinator);
}

static void stop(void *coordinator, bool urgent) {
    (void)urgent;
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

static mu_status introduce(mu_coordinator *coordinator) {
    const mu_log *log = &coordinator->options.log;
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

static mu_status serve(const mu_coordinator_config *config) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = NULL;
    MU_TRY(mu_coordinator_create(config, &coordinator));
    MU_TRY(introduce(coordinator));
    return mu_process_serve(run, stop, coordinator);
}

int main(int argc, char **argv) {
    (void)argc;
    mu_coordinator_prepare_process();
    mu_process_hold_signals();
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    MU_SCOPED(mu_strings_clear) mu_strings sans = {0};
    MU_SCOPED(mu_strings_clear) mu_strings model_dirs = {0};
    uint64_t heartbeat_timeout = (uint64_t)config.heartbeat_timeout;
    const mu_option flags[] = {
        MU_TEXT_OPTION("state-dir", &config.state_dir, "DIR",
                       "Keeps the CA, the members, the models, the jobs and the runs. Default: "
                       "~/.local/state/muster/coordinator."),
        MU_TEXT_OPTION("listen", &config.listen, "HOST:PORT",
                       "Default: port 7100 on every interface. Port 0 picks a free one."),
        MU_OPTION("san", MU_OPTION_LIST, &sans, "NAME",
                  "Another name or address by which others reach it, for its certificate and for "
                  "tokens. May be repeated."),
        MU_OPTION("model-dir", MU_OPTION_LIST, &model_dirs, "DIR",
                  "A folder with checkpoints under it; nothing else is read. May be repeated."),
        {"heartbeat-timeout", MU_OPTION_DURATION, &heartbeat_timeout, "TIME",
         "A worker that is silent this long is dead. Default: 10s.", 1,
         MU_LONGEST_HEARTBEAT_TIMEOUT},
        MU_COLLECTIVE_MEMORY_OPTION(&config.collective_memory),
        MU_TEXT_OPTION("tls-dir", &config.tls_dir, "DIR",
                       "Use your own ca.pem, cert.pem and key.pem from here, and make no CA."),
        {"certificate-lifetime", MU_OPTION_DURATION, &config.certificate_lifetime, "TIME",
         "Of the certificates that it issues, which are renewed halfway. Default: 730d.",
         MU_SHORTEST_CERTIFICATE_LIFETIME, MU_LONGEST_CERTIFICATE_LIFETIME},
        MU_TEXT_OPTION("join-file", &config.join_file, "FILE",
                       "Keep a valid worker's token in this file, and print none."),
        MU_TEXT_OPTION("http", &config.http, "HOST:PORT",
                       "Serve a status page, /livez, /readyz and /metrics to anyone who reaches "
                       "this. With no host, as in :7180, it is on loopback."),
        MU_LOG_OPTION(&config.log_level),
        MU_LOG_FORMAT_OPTION(&config.log_format),
        MU_TEXT_OPTION("log-file", &config.log_file, "FILE",
                       "Append the log to this, and not to standard error."),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Runs a Muster cluster: admits members, places models on workers, routes "
                   "calls to them, and serves collectives and training runs. Its first start makes "
                   "a CA and an admin's credentials, and prints the command that joins a worker.",
        .options = flags,
        .option_count = MU_COUNT(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    config.sans = (const char *const *)sans.items;
    config.san_count = sans.count;
    config.model_dirs = (const char *const *)model_dirs.items;
    config.model_dir_count = model_dirs.count;
    config.heartbeat_timeout = (double)heartbeat_timeout;
    return mu_process_conclude(PROGRAM, serve(&config));
}
