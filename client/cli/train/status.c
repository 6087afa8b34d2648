#include "client/cli/train/train.h"

#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "rpc/json.h"

#define PROGRAM "muster train status"
#define INTERVAL (500 * MU_MILLISECOND)
#define PATIENCE (600 * MU_SECOND)
#define CLEAR_SCREEN "\033[H\033[J"

typedef struct view {
    const char *name;
    bool json, watch;
} view;

typedef struct watcher {
    mu_connection *connection;
    bool json, terminal;
    mu_run_line shown;
} watcher;

static mu_status append(const watcher *watch, const mu_pb_run *run) {
    if (watch->json)
        return mu_json_print_line(mu_json_of(&run->base));
    puts(watch->shown.text);
    return MU_OK;
}

static mu_status draw(watcher *watch, const mu_pb_run *run) {
    mu_run_line summary = mu_run_summary(run);
    if (watch->terminal) {
        fputs(CLEAR_SCREEN, stdout);
        MU_TRY(mu_print_run(run));
    } else if (!mu_text_equal(summary.text, watch->shown.text)) {
        watch->shown = summary;
        MU_TRY(append(watch, run));
    }
    return fflush(stdout) == 0 ? MU_OK : MU_ERRNO(errno, "cannot write the output");
}

/* Outlasts a restart of the coordinator. */
static mu_status look_again(mu_connection *connection, const char *name, mu_pb_run **out) {
    mu_time deadline = mu_now() + PATIENCE;
    for (bool first = true;; first = false) {
        mu_connection_rest(connection, INTERVAL);
        mu_status status = mu_train_find(connection, name, out);
        if (mu_exit_status(status.code) != MU_EXIT_UNREACHABLE || mu_now() >= deadline)
            return status;
        if (first)
            fprintf(stderr, PROGRAM ": %s; trying again\n", status.message);
    }
}

static bool is_over(const mu_pb_run *run) {
    return run->state == MU_PB_RUN_STATE_FINISHED || run->state == MU_PB_RUN_STATE_FAILED;
}

static mu_status follow(watcher *watch, mu_pb_run **run) {
    /* A screen is written at once, so that it does not flicker. */
    setvbuf(stdout, NULL, _IOFBF, 0);
    MU_TRY(draw(watch, *run));
    while (!is_over(*run)) {
        MU_SCOPED(mu_pb_drop) mu_pb_run *last = MU_TAKE(*run);
        MU_TRY(look_again(watch->connection, last->settings->name, run));
        MU_TRY(draw(watch, *run));
    }
    if ((*run)->state == MU_PB_RUN_STATE_FAILED)
        return MU_ERROR(MU_ABORTED, "the run has failed: %s", (*run)->problem);
    if ((*run)->unsaved)
        return MU_ERROR(MU_ABORTED, "the run has finished, but %s; see 'muster train checkpoint'",
                        (*run)->problem);
    return MU_OK;
}

static mu_status check_view(void *context) {
    return mu_train_check_name(((const view *)context)->name);
}

static mu_status show(mu_connection *connection, void *context) {
    const view *wanted = context;
    MU_SCOPED(mu_pb_drop) mu_pb_run *run = NULL;
    MU_TRY(mu_train_find(connection, wanted->name, &run));
    if (!wanted->watch)
        return wanted->json ? mu_print_message(&run->base) : mu_print_run(run);
    watcher watch = {.connection = connection,
                     .json = wanted->json,
                     .terminal = !wanted->json && isatty(STDOUT_FILENO)};
    return follow(&watch, &run);
}

int mu_train_status_main(char **argv) {
    view wanted = {0};
    const mu_option flags[] = {
        MU_SWITCH_OPTION(
            "watch", &wanted.watch,
            "Follow the run until it is over, and exit with 1 if it has failed, or "
            "its last checkpoint has. A terminal is redrawn; anything else, or --json, "
            "gets a line for each change. It waits up to 10 minutes for a coordinator "
            "that has gone."),
        MU_JSON_OPTION(&wanted.json),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Shows a run: its step, loss and rate, what it waits for, its last checkpoint "
                   "and evaluation, and to an admin each of its trainers.",
        MU_OPTIONAL_NAME(&wanted.name),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, check_view, show, &wanted);
}
