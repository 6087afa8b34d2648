#include "client/cli/local.h"

#include <errno.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "client/cli/sentry.h"
#include "rpc/control.h"

#define STOP_TIMEOUT (10 * MU_SECOND)
#define POLL_INTERVAL (10 * MU_MILLISECOND)
#define COORDINATOR_FOLDER "coordinator"

sigset_t mu_local_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < MU_COUNT(numbers); i++)
        sigaddset(&signals, numbers[i]);
    if (!mu_signal_is_ignored(SIGHUP))
        sigaddset(&signals, SIGHUP);
    return signals;
}

mu_status mu_local_check(const mu_local_options *options) {
    mu_log_level level;
    return mu_within(mu_log_parse_level(options->log_level, &level), "--log-level");
}

static mu_status prepare_folders(mu_local *local, const char *state_dir) {
    MU_TRY(mu_path_of_programs(&local->programs));
    if (state_dir) {
        MU_TRY(mu_folder_create(state_dir));
        MU_TRY(mu_path_resolve(state_dir, &local->state));
    } else {
        mu_path here;
        const char *temporary = getenv("TMPDIR");
        MU_TRY(mu_path_resolve(mu_text_is_set(temporary) ? temporary : "/tmp", &here));
        MU_TRY(mu_path_format(&local->state, "%s/muster-XXXXXX", here.text));
        if (!mkdtemp(local->state.text))
            return MU_ERRNO(errno, "cannot make a folder in %s", here.text);
        local->temporary = true;
    }
    return mu_path_format(&local->admin, "%s/" COORDINATOR_FOLDER "/" MU_LOCAL_ADMIN_FOLDER,
                          local->state.text);
}

typedef struct launch {
    const char *program, *folder, *listen;
    const mu_strings *flags;
    mu_strings *variables; /* carry what must not show in a list of processes; added to */
} launch;

static mu_status start_daemon(const mu_local *local, launch daemon, mu_child *out) {
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    MU_TRY(mu_strings_format(&words, "%s/%s", local->programs.text, daemon.program));
    MU_TRY(mu_strings_format(&words, "--state-dir=%s/%s", local->state.text, daemon.folder));
    MU_TRY(mu_strings_format(&words, "--log-level=%s", local->log_level));
    MU_TRY(mu_strings_add(&words, "--log-format=text"));
    MU_TRY(mu_strings_format(&words, "--listen=%s", daemon.listen));
    MU_TRY(mu_strings_add_all(&words, daemon.flags->items, daemon.flags->count));
    MU_TRY(mu_strings_terminate(&words));
    /* Settings meant for another cluster, which would change where this one is and who it trusts.
     */
    MU_TRY(mu_strings_split(
        daemon.variables, "MUSTER_ADVERTISE MUSTER_HTTP MUSTER_JOIN_FILE MUSTER_SAN MUSTER_TLS_DIR",
        " "));
    return mu_child_start(words.items, daemon.variables, true, out);
}

mu_status mu_local_await(mu_local *local, mu_status (*check)(mu_local *local), mu_time deadline) {
    sigset_t signals = mu_local_signals();
    for (;;) {
        mu_status status = check(local);
        if (!mu_failed(status) || mu_now() >= deadline)
            return mu_within(status, "the cluster did not start");
        int received = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = POLL_INTERVAL});
        if (received > 0 && received != SIGCHLD)
            return MU_ERROR(MU_CANCELLED, "interrupted");
        if (!mu_child_is_running(&local->coordinator))
            return MU_ERROR(MU_ABORTED, "the coordinator did not start");
        for (size_t i = 0; i < local->worker_count; i++)
            if (!mu_child_is_running(&local->workers[i]))
                return MU_ERROR(MU_ABORTED, "worker %zu did not start", i + 1);
    }
}

static mu_status coordinator_answers(mu_local *local) {
    MU_SCOPED(mu_credentials_clear) mu_credentials admin = {0};
    MU_TRY(mu_credentials_load(local->admin.text, &admin));
    if (admin.addresses.count == 0)
        return MU_ERROR(MU_UNAVAILABLE, "the coordinator has no address");
    mu_connection_close(&local->connection);
    mu_connect_options options = {.credentials = local->admin.text,
                                  .address = admin.addresses.items[0]};
    MU_TRY(mu_connection_open(&options, &local->connection));
    /* A state folder that is in use leads to another coordinator. */
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_status(&local->connection, &status));
    if (!status->coordinator || status->coordinator->pid != (uint32_t)local->coordinator.pid)
        return MU_ERROR(MU_ALREADY_EXISTS, "another coordinator answers");
    return MU_OK;
}

mu_status mu_local_start(const mu_local_options *options, const char *listen,
                         const mu_strings *flags, mu_local *out) {
    sigset_t signals = mu_local_signals();
    /* If a parent left it ignored, children would end with no signal and no status. */
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    out->log_level = options->log_level;
    MU_TRY(prepare_folders(out, options->state_dir));
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    /* Keeps this coordinator from becoming the user's default. */
    MU_TRY(mu_strings_format(&variables, "XDG_STATE_HOME=%s", out->state.text));
    launch daemon = {"muster-coordinator", COORDINATOR_FOLDER, listen, flags, &variables};
    MU_TRY(start_daemon(out, daemon, &out->coordinator));
    return mu_local_await(out, coordinator_answers, mu_now() + MU_LOCAL_START_TIMEOUT);
}

mu_status mu_local_add_worker(mu_local *local, const char *token, const mu_strings *flags) {
    if (local->worker_count == MU_LOCAL_MAX_WORKERS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "at most %d workers", MU_LOCAL_MAX_WORKERS);
    char folder[32] = "";
    mu_text_append(folder, sizeof folder, "worker-%zu", local->worker_count + 1);
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    MU_TRY(mu_strings_format(&variables, "MUSTER_JOIN=%s", token));
    /* They all stop together, so none could take another's experts. */
    MU_TRY(mu_strings_add(&variables, "MUSTER_DRAIN_TIMEOUT=0"));
    MU_TRY(mu_strings_format(&variables, "MUSTER_COORDINATOR=%s",
                             mu_channel_address(local->connection.channel)));
    launch daemon = {"muster-worker", folder, MU_LOCAL_LISTEN, flags, &variables};
    return start_daemon(local, daemon, &local->workers[local->worker_count++]);
}

mu_status mu_local_run(mu_local *local) {
    mu_connection_close(&local->connection);
    sigset_t signals = mu_local_signals();
    while (mu_child_is_running(&local->coordinator)) {
        int received = sigwaitinfo(&signals, NULL);
        if (received > 0 && received != SIGCHLD)
            return MU_OK;
    }
    return MU_ERROR(MU_ABORTED, "the coordinator ended with status %d",
                    local->coordinator.exit_status);
}

mu_status mu_local_stop(mu_local *local) {
    mu_connection_close(&local->connection);
    mu_children_stop(local->workers, local->worker_count, mu_now() + STOP_TIMEOUT);
    mu_children_stop(&local->coordinator, 1, mu_now() + STOP_TIMEOUT);
    return local->temporary ? mu_folder_remove(local->state.text) : MU_OK;
}
