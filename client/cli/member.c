/* `muster member` and `muster worker`. */
#include "client/cli/command.h"
#include "client/cli/progress.h"
#include "client/cli/table.h"
#include "rpc/json.h"
#include "services.h"

static mu_status list(mu_connection *connection, const void *json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_members_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_members_wait(connection->channel, &MU_PB(list_members_request),
                                                mu_connection_deadline(connection), &reply));
    if (*(const bool *)json)
        return mu_json_print(mu_json_of(&reply->base));
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_format(&table, "MEMBER\tROLE\tTOKEN\tSCOPE"));
    for (size_t i = 0; i < reply->n_members; i++) {
        const mu_pb_member *member = reply->members[i];
        mu_scope scope;
        MU_TRY(mu_scope_from_message(member->scope, &scope));
        MU_TRY(mu_strings_format(&table, "%s\t%s\t%s\t%s", member->id, mu_role_name(member->role),
                                 *member->token_id ? member->token_id : "-",
                                 mu_scope_describe(&scope).text));
    }
    mu_table_print(&table);
    return MU_OK;
}

static int list_main(char **argv) {
    bool json = false;
    const mu_option flags[] = {MU_JSON_OPTION(&json)};
    mu_command_line line = {
        .name = "muster member list",
        .summary = "Lists those who hold a certificate from the coordinator, and the token that "
                   "each joined with.",
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, list, &json);
}

static int act_on_id(const char *name, const char *summary, char **argv,
                     mu_status (*act)(mu_connection *connection, const void *id)) {
    const char *id = NULL;
    return mu_command_run(
        (mu_command_line){.name = name, .summary = summary, MU_OPERAND("ID", &id)}, argv, act, &id);
}

static mu_status remove_member(mu_connection *connection, const void *settings) {
    const mu_revocation *wish = settings;
    return mu_connection_remove_member(connection, wish->id, wish->force);
}

static int remove_member_main(char **argv) {
    mu_revocation wish = {0};
    const mu_option flags[] = {MU_FORCE_OPTION(&wish)};
    mu_command_line line = {
        .name = "muster member remove",
        .summary = "Shuts a member out for good, and ends its calls, on the workers too.",
        MU_OPERAND("ID", &wish.id),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, remove_member, &wish);
}

int mu_member_main(char **argv) {
    static const mu_command commands[] = {
        {"list", list_main, "List the members"},
        {"remove", remove_member_main, "Shut a member out"},
    };
    return mu_command_dispatch("muster member",
                               "Manages the admins, workers and clients that hold a certificate.",
                               commands, MU_COUNT(commands), argv);
}

static mu_status set_paused(mu_connection *connection, const void *id, bool paused) {
    MU_SCOPED(mu_pb_drop) mu_pb_pause_worker_reply *reply = NULL;
    mu_pb_pause_worker_request request =
        MU_PB(pause_worker_request, .id = *(char *const *)id, .resume = !paused);
    return mu_rpc_coordinator_pause_worker_wait(connection->channel, &request,
                                                mu_connection_deadline(connection), &reply);
}

static mu_status pause_worker(mu_connection *connection, const void *id) {
    return set_paused(connection, id, true);
}

static mu_status resume_worker(mu_connection *connection, const void *id) {
    return set_paused(connection, id, false);
}

static int pause_main(char **argv) {
    return act_on_id("muster worker pause",
                     "Gives a worker no new experts. It goes on serving those that it holds.", argv,
                     pause_worker);
}

static int resume_main(char **argv) {
    return act_on_id("muster worker resume",
                     "Lets a paused or drained worker be given experts again.", argv,
                     resume_worker);
}

static mu_status drain_worker(mu_connection *connection, const void *id) {
    MU_SCOPED(mu_progress_end) mu_progress_line line = mu_progress_begin("Draining");
    return mu_connection_drain(connection, *(char *const *)id, mu_progress_show, &line);
}

static int drain_main(char **argv) {
    return act_on_id("muster worker drain",
                     "Moves a worker's experts to the others, with no failed call, and returns "
                     "when it has none. It gets no more until it is resumed.",
                     argv, drain_worker);
}

typedef struct removal {
    const char *id;
    bool now;
} removal;

static mu_status remove_worker(mu_connection *connection, const void *context) {
    const removal *wish = context;
    mu_status drained = wish->now ? MU_OK : drain_worker(connection, &wish->id);
    if (drained.code == MU_FAILED_PRECONDITION)
        return MU_ERROR(drained.code, "%s; --now removes it all the same", drained.message);
    /* One that never said Hello is still a member. */
    return mu_failed(drained) && drained.code != MU_NOT_FOUND
               ? drained
               : mu_connection_remove_member(connection, wish->id, false);
}

static int remove_worker_main(char **argv) {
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
    return mu_command_run(line, argv, remove_worker, &wish);
}

int mu_worker_main(char **argv) {
    static const mu_command commands[] = {
        {"pause", pause_main, "Give a worker no new experts"},
        {"drain", drain_main, "Move a worker's experts to the others"},
        {"resume", resume_main, "Undo a pause or a drain"},
        {"remove", remove_worker_main, "Drain a worker, and shut it out"},
    };
    return mu_command_dispatch("muster worker",
                               "Manages the workers, by the ids that 'muster status' shows.",
                               commands, MU_COUNT(commands), argv);
}
