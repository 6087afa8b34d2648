#include <string.h>

#include "base/options.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "collectives/host.h"
#include "trust/token.h"
#include "worker/worker.h"

#define PROGRAM "muster-worker"

enum {
    MAX_THREADS = 1024,
    DRAIN_SECONDS = 15, /* with the rest of stopping, under 25 */
};

static mu_status run(void *worker) {
    return mu_worker_run(worker);
}

static void stop(void *worker, bool urgent) {
    mu_worker_stop(worker, urgent);
}

/* Any user can read a process's arguments, and a member may be run as another for secrecy's sake.
 */
static mu_status hide_token(const char **token, char **copy) {
    if (!*token || !strstr(*token, MU_TOKEN_PREFIX))
        return MU_OK;
    MU_TRY(mu_text_format(copy, "%s", *token));
    memset((char *)*token, '*', strlen(*token));
    *token = *copy;
    return MU_OK;
}

static mu_status serve(mu_worker_options options) {
    MU_SCOPED(mu_free_drop) char *token = NULL;
    MU_TRY(hide_token(&options.join, &token));
    mu_path state;
    if (!options.state_dir) {
        MU_TRY(mu_path_in_user_state("worker", &state));
        options.state_dir = state.text;
    }
    MU_SCOPED(mu_worker_drop) mu_worker *worker = NULL;
    MU_TRY(mu_worker_create(&options, &worker));
    return mu_process_serve(run, stop, worker);
}

int main(int argc, char **argv) {
    (void)argc;
    mu_process_prepare();
    mu_process_hold_signals();
    mu_log_sink sink = MU_LOG_SINK;
    mu_worker_options options = {
        .drain_timeout = DRAIN_SECONDS, .cache_size = UINT64_MAX, .log = {&sink, "worker"}};
    const mu_option flags[] = {
        MU_TEXT_OPTION("join", &options.join, "TOKEN",
                       "A worker's token, or a file that holds one. Needed only the first time."),
        MU_TEXT_OPTION("coordinator", &options.coordinator, "HOST:PORT",
                       "Where the coordinator is, if not where the token says."),
        MU_TEXT_OPTION(
            "state-dir", &options.state_dir, "DIR",
            "Keeps this worker's key and certificate. Default: ~/.local/state/muster/worker."),
        MU_TEXT_OPTION("listen", &options.listen, "HOST:PORT",
                       "Default: port 7101 on every interface, or any port if that one is taken."),
        MU_TEXT_OPTION(
            "advertise", &options.advertise, "HOST:PORT",
            "Where others reach this worker. Default: the interface that reaches the coordinator."),
        MU_TEXT_OPTION("host-name", &options.host_name, "NAME",
                       "The machine that it is on, since an expert's replicas go to different "
                       "ones. Default: this host's name, which in a container is the container's."),
        MU_OPTION("model-dir", MU_OPTION_LIST, &options.model_dirs, "DIR",
                  "A folder with checkpoints under it; no other is read. May be repeated. Experts "
                  "of a model that is not there are fetched."),
        MU_TEXT_OPTION("cache-dir", &options.cache_dir, "DIR",
                       "Keeps fetched experts. Default: cache, in the state folder."),
        {"cache-size", MU_OPTION_BYTES, &options.cache_size, "SIZE",
         "The most that they take; 0 keeps none. Default: --memory, or half of the free disk if "
         "that is less.",
         0, 0},
        {"speed", MU_OPTION_BYTES, &options.speed, "SIZE",
         "The weights that this worker gets through in a second, such as 20G, which sets its "
         "share. Default: measured, at the start and as it works.",
         1, UINT64_C(1) << 50},
        {"memory", MU_OPTION_BYTES, &options.memory, "SIZE",
         "Memory for experts, such as 8G. Default: 80% of the machine's.", 1, UINT64_MAX},
        {"threads", MU_OPTION_COUNT, &options.threads, "N",
         "Threads that compute. Default: one for each CPU that this process may use.", 1,
         MAX_THREADS},
        MU_COLLECTIVE_MEMORY_OPTION(&options.collective_memory),
        MU_SWITCH_OPTION("allow-run", &options.run.allowed,
                         "Let the cluster's admins run any program on this machine, in groups."),
        MU_OPTION("resource", MU_OPTION_LIST, &options.run.resources, "NAME=COUNT",
                  "What groups may reserve here. May be repeated. CPU, GPU and memory are detected "
                  "unless they are given."),
        MU_TEXT_OPTION("run-as", &options.run.user, "USER",
                       "Run the members of groups as this user, who cannot read the worker's key. "
                       "Needs root."),
        MU_TEXT_OPTION("python", &options.run.python, "PATH",
                       "Runs a group's Python functions. Default: the caller's own if it is here, "
                       "or else that version or python3 on PATH."),
        MU_OPTION("pass-env", MU_OPTION_LIST, &options.run.passed, "NAME",
                  "A variable of this worker's for members to inherit, beside PATH, HOME and the "
                  "like. May be repeated."),
        MU_TEXT_OPTION("tls-dir", &options.tls_dir, "DIR",
                       "Use your own ca.pem, cert.pem and key.pem from here, and no token."),
        {"drain-timeout", MU_OPTION_DURATION, &options.drain_timeout, "TIME",
         "On SIGTERM, serve on for up to this long while experts that only this worker holds move "
         "to others. Default: 15s. SIGINT does not wait.",
         0, 86400},
        MU_TEXT_OPTION("http", &options.http, "HOST:PORT",
                       "Serve /livez, /readyz and /metrics to anyone who reaches this. With no "
                       "host, as in :7181, it is on loopback."),
        MU_LOG_OPTION(&sink.level),
        MU_LOG_FORMAT_OPTION(&sink.format),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Joins a Muster cluster, holds the experts that the coordinator gives it, and "
                   "computes them. With --allow-run it also runs the members of groups. It rejoins "
                   "by itself after any interruption.",
        .options = flags,
        .option_count = MU_COUNT(flags),
    };
    int exit_status = 0;
    if (mu_options_parse(&line, argv, &exit_status))
        exit_status = mu_process_conclude(PROGRAM, serve(options));
    mu_strings_clear(&options.model_dirs);
    mu_strings_clear(&options.run.resources);
    mu_strings_clear(&options.run.passed);
    return exit_status;
}
