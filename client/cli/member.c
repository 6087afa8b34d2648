/* `muster member`. */
#include "client/cli/command.h"
#include "client/cli/table.h"
#include "services.h"

static mu_status list(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_members_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_members_wait(connection->channel, &MU_PB(list_members_request),
                                                mu_connection_deadline(connection), &reply));
    if (json)
        return mu_print_message(&reply->base);
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "MEMBER\tROLE\tTOKEN\tSCOPE"));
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
    return mu_command_show(
        "muster member list",
        "Lists those who hold a certificate from the coordinator, and the token that "
        "each joined with.",
        argv, list);
}

static mu_status remove_member(mu_connection *connection, void *settings) {
    const mu_revocation *wish = settings;
    return mu_connection_remove_member(connection, wish->id, wish->force);
}

static int remove_main(char **argv) {
    mu_revocation wish = {0};
    const mu_option flags[] = {MU_FORCE_OPTION(&wish)};
    mu_command_line line = {
        .name = "muster member remove",
        .summary = "Shuts a member out for good, and ends its calls, on the workers too.",
        MU_OPERAND("ID", &wish.id),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, NULL, remove_member, &wish);
}

int mu_member_main(char **argv) {
    static const mu_command commands[] = {
        {"list", list_main, "List the members"},
        {"remove", remove_main, "Shut a member out"},
    };
    return mu_command_dispatch("muster member",
                               "Manages the admins, workers and clients that hold a certificate.",
                               commands, MU_COUNT(commands), argv);
}
