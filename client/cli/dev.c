/* `muster dev`: a real cluster, with TLS, on this machine's loopback. */
#include <errno.h>
#include <libgen.h>
#include <signal.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "client/cli/child.h"
#include "client/cli/command.h"
#include "services.h"

#define PROGRAM "muster dev"
#define START_TIMEOUT (60 * MU_SECOND)
#define RELOAD_TIMEOUT (3600 * MU_SECOND)
#define STOP_TIMEOUT (10 * MU_SECOND)
#define POLL_INTERVAL (10 * MU_MILLISECOND)
#define COORDINATOR_FOLDER "coordinator"

enum {
    MAX_WORKERS = 64
};

typedef struct dev {
    uint64_t worker_count;
    const char *state_dir;
    mu_strings model_dirs;
    const char *log_level;
    char **command;

    mu_path state, programs, admin;
    bool temporary;
    mu_connection connection;
    mu_child coordinator, workers[MAX_WORKERS];
} dev;

static sigset_t awaited_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < MU_COUNT(numbers); i++)
        sigaddset(&signals, numbers[i]);
    return signals;
}

/* Where huggingface_hub keeps its downloads. */
static mu_status add_hub_cache(mu_strings *dirs) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"},
                  {"HOME", "/.cache/huggingface/hub"}};
    for (size_t i = 0; i < MU_COUNT(places); i++) {
        const char *base = getenv(places[i].variable);
        if (mu_text_is_set(base))
            return mu_strings_format(dirs, "%s%s", base, places[i].below);
    }
    return MU_OK;
}

static mu_status prepare_folders(dev *cluster) {
    mu_path here;
    if (cluster->model_dirs.count == 0) {
        MU_TRY(mu_path_resolve(".", &here));
        MU_TRY(mu_strings_add(&cluster->model_dirs, here.text));
        MU_TRY(add_hub_cache(&cluster->model_dirs));
    }
    MU_TRY(mu_path_resolve("/proc/self/exe", &here));
    MU_TRY(mu_path_format(&cluster->programs, "%s", dirname(here.text)));
    if (cluster->state_dir) {
        MU_TRY(mu_folder_create(cluster->state_dir));
        MU_TRY(mu_path_resolve(cluster->state_dir, &cluster->state));
    } else {
        const char *temporary = getenv("TMPDIR");
        MU_TRY(mu_path_resolve(mu_text_is_set(temporary) ? temporary : "/tmp", &here));
        MU_TRY(mu_path_format(&cluster->state, "%s/muster-dev-XXXXXX", here.text));
        if (!mkdtemp(cluster->state.text))
            return MU_ERRNO(errno, "cannot make a folder in %s", here.text);
        cluster->temporary = true;
    }
    return mu_path_format(&cluster->admin, "%s/" COORDINATOR_FOLDER "/admin", cluster->state.text);
}

/* Adds to `variables`, which carry what must not show in a list of processes. */
static mu_status start_daemon(const dev *cluster, const char *program, const char *folder,
                              mu_strings *variables, mu_child *out) {
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    MU_TRY(mu_strings_format(&words, "%s/%s", cluster->programs.text, program));
    MU_TRY(mu_strings_format(&words, "--state-dir=%s/%s", cluster->state.text, folder));
    MU_TRY(mu_strings_format(&words, "--log-level=%s", cluster->log_level));
    MU_TRY(mu_strings_add(&words, "--listen=127.0.0.1:0"));
    for (size_t i = 0; i < cluster->model_dirs.count; i++)
        MU_TRY(mu_strings_format(&words, "--model-dir=%s", cluster->model_dirs.items[i]));
    MU_TRY(MU_RESERVE(words.items, words.capacity, words.count + 1));
    words.items[words.count] = NULL;
    /* Settings meant for a real cluster, which would make this one reach beyond loopback. */
    MU_TRY(mu_strings_split(variables, "MUSTER_ADVERTISE MUSTER_SAN MUSTER_TLS_DIR", " "));
    return mu_child_start(words.items, variables, true, out);
}

/* Polls `check` until it succeeds, a daemon ends, the user interrupts, or time runs out. */
static mu_status await(dev *cluster, size_t workers, mu_status (*check)(dev *cluster),
                       mu_time deadline) {
    sigset_t signals = awaited_signals();
    for (;;) {
        mu_status status = check(cluster);
        if (!mu_failed(status) || mu_now() >= deadline)
            return mu_within(status, "the cluster did not start");
        int received = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = POLL_INTERVAL});
        if (received > 0 && received != SIGCHLD)
            return MU_ERROR(MU_CANCELLED, "interrupted");
        if (!mu_child_is_running(&cluster->coordinator))
            return MU_ERROR(MU_ABORTED, "the coordinator did not start");
        for (size_t i = 0; i < workers; i++)
            if (!mu_child_is_running(&cluster->workers[i]))
                return MU_ERROR(MU_ABORTED, "worker %zu did not start", i + 1);
    }
}

static mu_status fetch_status(dev *cluster, mu_pb_status_reply **out) {
    mu_connection *connection = &cluster->connection;
    return mu_rpc_coordinator_status_wait(connection->channel, &MU_PB(status_request),
                                          mu_connection_deadline(connection), out);
}

static mu_status coordinator_answers(dev *cluster) {
    MU_SCOPED(mu_credentials_clear) mu_credentials admin = {0};
    MU_TRY(mu_credentials_load(cluster->admin.text, &admin));
    if (admin.addresses.count == 0)
        return MU_ERROR(MU_UNAVAILABLE, "the coordinator has no address");
    mu_connection_close(&cluster->connection);
    mu_connect_options options = {.credentials = cluster->admin.text,
                                  .address = admin.addresses.items[0]};
    MU_TRY(mu_connection_open(&options, &cluster->connection));
    /* A state folder that is in use leads to another coordinator. */
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(fetch_status(cluster, &status));
    if (!status->coordinator || status->coordinator->pid != (uint32_t)cluster->coordinator.pid)
        return MU_ERROR(MU_ALREADY_EXISTS, "another coordinator answers");
    return MU_OK;
}

static bool is_serving(const mu_pb_worker_info *worker) {
    return worker->state == MU_PB_WORKER_STATE_ACTIVE || worker->state == MU_PB_WORKER_STATE_PAUSED;
}

static mu_status workers_serve(dev *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(fetch_status(cluster, &status));
    size_t serving = 0;
    for (size_t i = 0; i < status->n_workers; i++)
        serving += is_serving(status->workers[i]);
    if (serving < cluster->worker_count)
        return MU_ERROR(MU_UNAVAILABLE, "only %zu workers have joined", serving);
    return MU_OK;
}

static bool is_on_its_way(const mu_pb_status_reply *status, const mu_pb_share *share) {
    for (size_t i = 0; i < status->n_workers; i++)
        if (mu_text_equal(status->workers[i]->id, share->worker_id))
            return is_serving(status->workers[i]) && !share->live && !*share->problem;
    return false;
}

/* The models of an earlier run in the same state folder, as far as they can come back. */
static mu_status models_are_back(dev *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(fetch_status(cluster, &status));
    for (size_t i = 0; i < status->n_models; i++) {
        const mu_pb_model *model = status->models[i];
        for (size_t j = 0; j < model->n_shares; j++)
            if (is_on_its_way(status, model->shares[j]))
                return MU_ERROR(MU_UNAVAILABLE, "the model '%s' is still loading", model->name);
    }
    return MU_OK;
}

static mu_status start_workers(dev *cluster) {
    mu_connection *connection = &cluster->connection;
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    mu_pb_create_token_request wish = MU_PB(create_token_request, .role = MU_PB_ROLE_WORKER,
                                            .lifetime_seconds = START_TIMEOUT / MU_SECOND);
    MU_TRY(mu_rpc_coordinator_create_token_wait(connection->channel, &wish,
                                                mu_connection_deadline(connection), &made));
    for (size_t i = 0; i < cluster->worker_count; i++) {
        char folder[32] = "";
        mu_text_append(folder, sizeof folder, "worker-%zu", i + 1);
        MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
        MU_TRY(mu_strings_format(&variables, "MUSTER_JOIN=%s", made->token));
        MU_TRY(mu_strings_format(&variables, "MUSTER_COORDINATOR=%s",
                                 mu_channel_address(connection->channel)));
        MU_TRY(start_daemon(cluster, "muster-worker", folder, &variables, &cluster->workers[i]));
    }
    return await(cluster, cluster->worker_count, workers_serve, mu_now() + START_TIMEOUT);
}

static mu_status start_cluster(dev *cluster) {
    MU_TRY(prepare_folders(cluster));
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    /* Keeps this coordinator from becoming the user's default. */
    MU_TRY(mu_strings_format(&variables, "XDG_STATE_HOME=%s", cluster->state.text));
    MU_TRY(start_daemon(cluster, "muster-coordinator", COORDINATOR_FOLDER, &variables,
                        &cluster->coordinator));
    MU_TRY(await(cluster, 0, coordinator_answers, mu_now() + START_TIMEOUT));
    MU_TRY(start_workers(cluster));
    return await(cluster, cluster->worker_count, models_are_back, mu_now() + RELOAD_TIMEOUT);
}

static mu_status run_command(const dev *cluster, const char *address, int *exit_status) {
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
    MU_TRY(mu_child_start(cluster->command, &variables, false, &command));
    sigset_t signals = awaited_signals();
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
    printf("export %s='", name);
    for (; *value; value++)
        fputs(*value == '\'' ? "'\\''" : (char[]){*value, '\0'}, stdout);
    puts("'");
}

static mu_status run_until_interrupted(dev *cluster, const char *address) {
    fprintf(stderr,
            "A coordinator and %u workers are running; Ctrl-C stops them. In another shell:\n",
            (unsigned)cluster->worker_count);
    print_export("MUSTER_ADDRESS", address);
    print_export("MUSTER_CREDENTIALS", cluster->admin.text);
    fflush(stdout);
    sigset_t signals = awaited_signals();
    while (mu_child_is_running(&cluster->coordinator)) {
        int received = sigwaitinfo(&signals, NULL);
        if (received > 0 && received != SIGCHLD)
            return MU_OK;
    }
    return MU_ERROR(MU_ABORTED, "the coordinator ended with status %d",
                    cluster->coordinator.exit_status);
}

static mu_status run(dev *cluster, int *exit_status) {
    MU_TRY(start_cluster(cluster));
    mu_address_text address;
    MU_SET_TEXT(address.text, mu_channel_address(cluster->connection.channel));
    mu_connection_close(&cluster->connection);
    return *cluster->command ? run_command(cluster, address.text, exit_status)
                             : run_until_interrupted(cluster, address.text);
}

static mu_status stop_cluster(dev *cluster) {
    mu_connection_close(&cluster->connection);
    mu_children_stop(cluster->workers, cluster->worker_count, mu_now() + STOP_TIMEOUT);
    mu_children_stop(&cluster->coordinator, 1, mu_now() + STOP_TIMEOUT);
    return cluster->temporary ? mu_folder_remove(cluster->state.text) : MU_OK;
}

/* Returns the exit status. */
static int run_and_stop(dev *cluster) {
    mu_log_level level;
    mu_status understood = mu_log_parse_level(cluster->log_level, &level);
    if (mu_failed(understood))
        return mu_options_mistake(PROGRAM, mu_within(understood, "--log-level"));
    sigset_t signals = awaited_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int command_status = 0;
    mu_status status = run(cluster, &command_status);
    mu_status stopped = stop_cluster(cluster);
    int own_status = mu_process_conclude(PROGRAM, mu_failed(status) ? status : stopped);
    return command_status ? command_status : own_status;
}

int mu_dev_main(char **argv) {
    dev cluster = {.worker_count = 2, .log_level = "warning"};
    const mu_option flags[] = {
        {"workers", MU_OPTION_COUNT, &cluster.worker_count, "N",
         "Default: 2. Each uses all of the machine's CPUs.", 0, MAX_WORKERS},
        MU_TEXT_OPTION("state-dir", &cluster.state_dir, "DIR",
                       "Keep the cluster's state here, from one run to the next. Default: a "
                       "temporary folder."),
        MU_OPTION("model-dir", MU_OPTION_LIST, &cluster.model_dirs, "DIR",
                  "A folder with checkpoints under it. May be repeated. Default: the working "
                  "folder and the Hugging Face cache."),
        MU_TEXT_OPTION("log-level", &cluster.log_level, "LEVEL",
                       "The daemons': debug, info, warning (the default) or error."),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Starts a coordinator and workers on free loopback ports, with mutual TLS. Runs "
                   "COMMAND with MUSTER_ADDRESS and an admin's MUSTER_CREDENTIALS set, stops the "
                   "cluster, and exits with the command's status. With no command it runs until "
                   "it is interrupted.",
        .operands = "[-- COMMAND...]",
        .command = &cluster.command,
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (mu_options_parse(&line, argv, &exit_status))
        exit_status = run_and_stop(&cluster);
    mu_strings_clear(&cluster.model_dirs);
    return exit_status;
}
