/* `muster dev`: a real cluster, with TLS, on this machine's loopback. */
#include "base/process.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/local.h"
#include "services.h"
#include "tensor/hub.h"

#define PROGRAM "muster dev"
#define RELOAD_TIMEOUT (3600 * MU_SECOND)

typedef struct dev {
    mu_local_options local;
    uint64_t worker_count;
    mu_strings model_dirs;
    const char *http;
    bool allow_run;
    mu_strings resources;
    char **command;
} dev;

static mu_status list_model_dirs(dev *settings, mu_strings *out) {
    mu_strings *dirs = &settings->model_dirs;
    if (dirs->count == 0) {
        mu_path here;
        MU_TRY(mu_path_resolve(".", &here));
        MU_TRY(mu_strings_add(dirs, here.text));
        MU_TRY(mu_hub_add_cache(dirs));
    }
    for (size_t i = 0; i < dirs->count; i++)
        MU_TRY(mu_strings_format(out, "--model-dir=%s", dirs->items[i]));
    return MU_OK;
}

static mu_status workers_serve(mu_local *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_status(&cluster->connection, &status));
    size_t serving = 0;
    for (size_t i = 0; i < status->n_workers; i++)
        serving += mu_worker_is_serving(status->workers[i]);
    if (serving < cluster->worker_count)
        return MU_ERROR(MU_UNAVAILABLE, "only %zu workers have joined", serving);
    return MU_OK;
}

static bool is_on_its_way(const mu_pb_status_reply *status, const mu_pb_share *share) {
    for (size_t i = 0; i < status->n_workers; i++)
        if (mu_text_equal(status->workers[i]->id, share->worker_id))
            return mu_worker_is_serving(status->workers[i]) && !share->live && !*share->problem;
    return false;
}

/* The models of an earlier run in the same state folder, as far as they can come back. */
static mu_status models_are_back(mu_local *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_status(&cluster->connection, &status));
    for (size_t i = 0; i < status->n_models; i++) {
        const mu_pb_model *model = status->models[i];
        for (size_t j = 0; j < model->n_shares; j++)
            if (is_on_its_way(status, model->shares[j]))
                return MU_ERROR(MU_UNAVAILABLE, "the model '%s' is still loading", model->name);
    }
    return MU_OK;
}

static mu_status start_workers(mu_local *cluster, size_t count, const mu_strings *flags) {
    mu_connection *connection = &cluster->connection;
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    mu_pb_create_token_request wish = MU_PB(create_token_request, .role = MU_PB_ROLE_WORKER,
                                            .lifetime_seconds = MU_LOCAL_START_TIMEOUT / MU_SECOND);
    MU_TRY(mu_rpc_coordinator_create_token_wait(connection->channel, &wish,
                                                mu_connection_deadline(connection), &made));
    for (size_t i = 0; i < count; i++)
        MU_TRY(mu_local_add_worker(cluster, made->token, flags));
    return mu_local_await(cluster, workers_serve, mu_now() + MU_LOCAL_START_TIMEOUT);
}

static mu_status start_coordinator(dev *settings, mu_local *cluster) {
    MU_SCOPED(mu_strings_clear) mu_strings flags = {0};
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(list_model_dirs(settings, &flags));
    if (settings->http)
        MU_TRY(mu_strings_format(&flags, "--http=%s", settings->http));
    MU_TRY(mu_local_start(&settings->local, MU_LOCAL_LISTEN, &flags, cluster));
    MU_TRY(mu_connection_status(&cluster->connection, &status));
    if (*status->coordinator->http)
        fprintf(stderr, "The status page is at http://%s\n", status->coordinator->http);
    return MU_OK;
}

static mu_status start_cluster(dev *settings, mu_local *cluster) {
    MU_SCOPED(mu_strings_clear) mu_strings flags = {0};
    MU_TRY(start_coordinator(settings, cluster));
    MU_TRY(list_model_dirs(settings, &flags));
    MU_TRY(mu_strings_format(&flags, "--allow-run=%s", settings->allow_run ? "true" : "false"));
    for (size_t i = 0; i < settings->resources.count; i++)
        MU_TRY(mu_strings_format(&flags, "--resource=%s", settings->resources.items[i]));
    MU_TRY(start_workers(cluster, settings->worker_count, &flags));
    return mu_local_await(cluster, models_are_back, mu_now() + RELOAD_TIMEOUT);
}

static mu_status run_command(char *const *words, const mu_local *cluster, const char *address,
                             int *exit_status) {
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    const char *path = getenv("PATH");
    MU_TRY(mu_strings_format(&variables, "MUSTER_ADDRESS=%s", address));
    MU_TRY(mu_strings_format(&variables, "MUSTER_CREDENTIALS=%s", cluster->admin.text));
    MU_TRY(mu_strings_format(&variables, "PATH=%s:%s", path ? path : "/usr/bin:/bin",
                             cluster->programs.text));
    MU_TRY(mu_strings_add(&variables, "MUSTER_TOKEN"));
    /* The command shares its cores with the workers, and OpenMP's idle threads would spin on them.
     */
    if (!getenv("GOMP_SPINCOUNT") && !getenv("OMP_WAIT_POLICY"))
        MU_TRY(mu_strings_add(&variables, "GOMP_SPINCOUNT=10000"));
    mu_child command;
    MU_TRY(mu_child_start(words, &variables, false, &command));
    sigset_t signals = mu_local_signals();
    while (mu_child_is_running(&command)) {
        siginfo_t signal;
        /* What the terminal sends has reached the command already. */
        if (sigwaitinfo(&signals, &signal) > 0 && signal.si_signo != SIGCHLD &&
            signal.si_code != SI_KERNEL)
            kill(command.pid, signal.si_signo);
    }
    *exit_status = command.exit_status;
    return MU_OK;
}

static void print_export(const char *name, const char *value) {
    printf("export %s=", name);
    mu_print_quoted(stdout, value);
    putchar('\n');
}

static mu_status run_until_interrupted(mu_local *cluster, const char *address) {
    fprintf(stderr,
            "A coordinator and %u workers are running; Ctrl-C stops them. In another shell:\n",
            (unsigned)cluster->worker_count);
    print_export("MUSTER_ADDRESS", address);
    print_export("MUSTER_CREDENTIALS", cluster->admin.text);
    fflush(stdout);
    return mu_local_run(cluster);
}

static mu_status run(dev *settings, mu_local *cluster, int *exit_status) {
    MU_TRY(start_cluster(settings, cluster));
    mu_address_text address;
    MU_SET_TEXT(address.text, mu_channel_address(cluster->connection.channel));
    mu_connection_close(&cluster->connection);
    return *settings->command ? run_command(settings->command, cluster, address.text, exit_status)
                              : run_until_interrupted(cluster, address.text);
}

/* Returns the exit status. */
static int run_and_stop(dev *settings) {
    mu_status understood = mu_local_check(&settings->local);
    if (mu_failed(understood))
        return mu_options_mistake(PROGRAM, understood);
    mu_local cluster = {0};
    int command_status = 0;
    mu_status status = run(settings, &cluster, &command_status);
    mu_status stopped = mu_local_stop(&cluster);
    int own_status = mu_process_conclude(PROGRAM, mu_failed(status) ? status : stopped);
    return command_status ? command_status : own_status;
}

int mu_dev_main(char **argv) {
    dev settings = {.local.log_level = "warning", .worker_count = 2};
    const mu_option flags[] = {
        {"workers", MU_OPTION_COUNT, &settings.worker_count, "N",
         "Default: 2. Each uses all of the machine's CPUs.", 0, MU_LOCAL_MAX_WORKERS},
        MU_TEXT_OPTION("state-dir", &settings.local.state_dir, "DIR",
                       "Keep the cluster's state here, from one run to the next. Default: a "
                       "temporary folder."),
        MU_OPTION("model-dir", MU_OPTION_LIST, &settings.model_dirs, "DIR",
                  "A folder with checkpoints under it. May be repeated. Default: the working "
                  "folder and the Hugging Face cache."),
        MU_TEXT_OPTION("http", &settings.http, "HOST:PORT",
                       "Serve the status page and the metrics here, as in :7180."),
        MU_SWITCH_OPTION("allow-run", &settings.allow_run,
                         "Let the workers run groups, as 'muster run' and WorkerGroup need."),
        MU_OPTION("resource", MU_OPTION_LIST, &settings.resources, "NAME=COUNT",
                  "What each worker declares for groups. May be repeated."),
        MU_LOCAL_LOG_OPTION(&settings.local),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Starts a coordinator and workers on free loopback ports, with mutual TLS. Runs "
                   "COMMAND with MUSTER_ADDRESS and an admin's MUSTER_CREDENTIALS set, stops the "
                   "cluster, and exits with the command's status. With no command it runs until "
                   "it is interrupted.",
        .operands = "[-- COMMAND...]",
        .command = &settings.command,
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (mu_options_parse(&line, argv, &exit_status))
        exit_status = run_and_stop(&settings);
    mu_strings_clear(&settings.model_dirs);
    mu_strings_clear(&settings.resources);
    return exit_status;
}
