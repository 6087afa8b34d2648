/* `muster member` and `muster worker`. */
#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/table.h"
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

static mu_status remove_member(mu_connection *connection, const void *id) {
    MU_SCOPED(mu_pb_drop) mu_pb_remove_member_reply *reply = NULL;
    return mu_rpc_coordinator_remove_member_wait(
        connection->channel, &MU_PB(remove_member_request, .id = *(char *const *)id),
        mu_connection_deadline(connection), &reply);
}

static int remove_member_main(char **argv) {
    return act_on_id("muster member remove",
                     "Shuts a member out for good, and ends its calls, on the workers too.", argv,
                     remove_member);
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
    return act_on_id("muster worker resume", "Lets a paused worker be given experts again.", argv,
                     resume_worker);
}

static int remove_worker_main(char **argv) {
    return act_on_id("muster worker remove",
                     "Shuts a worker out for good. A model that had experts only there has to be "
                     "unloaded and loaded again.",
                     argv, remove_member);
}

int mu_worker_main(char **argv) {
    static const mu_command commands[] = {
        {"pause", pause_main, "Give a worker no new experts"},
        {"resume", resume_main, "Undo a pause"},
        {"remove", remove_worker_main, "Shut a worker out"},
    };
    return mu_command_dispatch("muster worker",
                               "Manages the workers, by the ids that 'muster status' shows.",
                               commands, MU_COUNT(commands), argv);
}
