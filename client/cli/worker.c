/* `muster worker`. */
#include "client/cli/command.h"
#include "client/cli/progress.h"
#include "services.h"

static mu_status set_paused(mu_connection *connection, const char *id, bool paused) {
    MU_SCOPED(mu_pb_drop) mu_pb_pause_worker_reply *reply = NULL;
    mu_pb_pause_worker_request request =
        MU_PB(pause_worker_request, .id = (char *)id, .resume = !paused);
    return mu_rpc_coordinator_pause_worker_wait(connection->channel, &request,
                                                mu_connection_deadline(connection), &reply);
}

static mu_status pause_worker(mu_connection *connection, const char *id) {
    return set_paused(connection, id, true);
}

static mu_status resume_worker(mu_connection *connection, const char *id) {
    return set_paused(connection, id, false);
}

static int pause_main(char **argv) {
    return mu_command_on_id(
        "muster worker pause",
        "Gives a worker no new experts. It goes on serving those that it holds.", argv,
        pause_worker);
}

static int resume_main(char **argv) {
    return mu_command_on_id("muster worker resume",
                            "Lets a paused or drained worker be given experts again.", argv,
                            resume_worker);
}

static mu_status drain_worker(mu_connection *connection, const char *id) {
    MU_SCOPED(mu_progress_end) mu_progress_line line = mu_progress_begin("Draining");
    return mu_connection_drain(connection, id, mu_progress_show, &line);
}

static int drain_main(char **argv) {
    return mu_command_on_id(
        "muster worker drain",
        "Moves a worker's experts to the others, with no failed call, and returns "
        "when it has none. It gets no more until it is resumed.",
        argv, drain_worker);
}

typedef struct removal {
    const char *id;
    bool now;
} removal;

static mu_status remove_worker(mu_connection *connection, void *context) {
    const removal *wish = context;
    mu_status drained = wish->now ? MU_OK : drain_worker(connection, wish->id);
    if (drained.code == MU_FAILED_PRECONDITION)
        return MU_ERROR(drained.code, "%s; --now removes it all the same", drained.message);
    /* One that never said Hello is still a member. */
    return mu_failed(drained) && drained.code != MU_NOT_FOUND
               ? drained
               : mu_connection_remove_member(connection, wish->id, false);
}

static int remove_main(char **argv) {
    removal wish = {0};
    const mu_option flags[] = {
        MU_SWITCH_OPTION("now", &wish.now,
                         "Do not drain it. Calls that need an expert which only it has fail until "
                         "that is loaded elsewhere."),
    };
    mu_command_line line = {.name = "muster worker remove",
                            .summary = "Drains a worker, and then shuts it out for good.",
                            MU_OPERAND("ID", &wish.id),
                            MU_FLAGS(flags)};
    return mu_command_run(line, argv, NULL, remove_worker, &wish);
}

int mu_worker_main(char **argv) {
    static const mu_command commands[] = {
        {"pause", pause_main, "Give a worker no new experts"},
        {"drain", drain_main, "Move a worker's experts to the others"},
        {"resume", resume_main, "Undo a pause or a drain"},
        {"remove", remove_main, "Drain a worker, and shut it out"},
    };
    return mu_command_dispatch("muster worker",
                               "Manages the workers, by the ids that 'muster status' shows.",
                               commands, MU_COUNT(commands), argv);
}
