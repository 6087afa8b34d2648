/* `muster token`. */
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/table.h"
#include "services.h"

#define NO_RANK UINT64_MAX

typedef struct create_settings {
    const char *role, *model, *job, *run;
    uint64_t rank, lifetime;

    /* What those come to. */
    mu_role granted_role;
    mu_scope scope;
} create_settings;

static mu_status read_scope(const create_settings *settings, mu_scope *out) {
    *out = (mu_scope){0};
    const char *names[] = {[MU_PB_SCOPE_KIND_MODEL] = settings->model,
                           [MU_PB_SCOPE_KIND_JOB] = settings->job,
                           [MU_PB_SCOPE_KIND_RUN] = settings->run};
    if (settings->rank != NO_RANK && !settings->job && !settings->run)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--rank needs --job or --run");
    for (size_t kind = 0; kind < MU_COUNT(names); kind++) {
        if (!names[kind])
            continue;
        if (out->kind)
            return MU_ERROR(MU_INVALID_ARGUMENT, "give only one of --model, --job and --run");
        MU_TRY(mu_name_check(names[kind]));
        *out = (mu_scope){.kind = (mu_pb_scope_kind)kind,
                          .has_rank = settings->rank != NO_RANK,
                          .rank = (uint32_t)settings->rank};
        MU_SET_TEXT(out->name, names[kind]);
    }
    return MU_OK;
}

static mu_status read_grant(void *context) {
    create_settings *settings = context;
    if (!settings->role && !settings->job && !settings->run)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing --role: admin, worker or client");
    MU_TRY(mu_role_parse(settings->role ? settings->role : "client", &settings->granted_role));
    MU_TRY(read_scope(settings, &settings->scope));
    return mu_role_check_grant(settings->granted_role, &settings->scope);
}

static mu_status create(mu_connection *connection, void *context) {
    const create_settings *settings = context;
    mu_pb_scope storage;
    mu_pb_create_token_request wish =
        MU_PB(create_token_request, .role = settings->granted_role,
              .scope = mu_scope_to_message(&settings->scope, &storage),
              .lifetime_seconds = settings->lifetime);
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_create_token_wait(connection->channel, &wish,
                                                mu_connection_deadline(connection), &reply));
    puts(reply->token);
    return MU_OK;
}

static int create_main(char **argv) {
    create_settings settings = {.rank = NO_RANK};
    const mu_option flags[] = {
        MU_TEXT_OPTION("role", &settings.role, "ROLE",
                       "admin (everything), worker (joins as one), or client (runs models, joins "
                       "jobs and runs, and sees the status). Default with --job or --run: client."),
        MU_TEXT_OPTION("model", &settings.model, "NAME", "Confine a client to this model."),
        MU_TEXT_OPTION("job", &settings.job, "NAME", "Confine a client to this job."),
        MU_TEXT_OPTION("run", &settings.run, "NAME", "Confine a client to this training run."),
        {"rank", MU_OPTION_COUNT, &settings.rank, "R",
         "And to this rank of the job, or shard of the run. Without this, a job's rank belongs to "
         "the first identity to claim it.",
         0, UINT32_MAX},
        {"ttl", MU_OPTION_DURATION, &settings.lifetime, "TIME",
         "How long it can be used, such as 10m or 30d. Default: 1d.", 1, UINT32_MAX},
    };
    mu_command_line line = {
        .name = "muster token create",
        .summary = "Prints a token, and nothing else. Give it to 'muster-worker --join' or 'muster "
                   "login', or present it as a bearer header. It is a secret, and can be used any "
                   "number of times until it expires or is revoked.",
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, read_grant, create, &settings);
}

static mu_status list(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_tokens_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_tokens_wait(connection->channel, &MU_PB(list_tokens_request),
                                               mu_connection_deadline(connection), &reply));
    if (json)
        return mu_print_message(&reply->base);
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "TOKEN\tROLE\tEXPIRES\tSCOPE"));
    for (size_t i = 0; i < reply->n_tokens; i++) {
        const mu_pb_token_claims *claims = reply->tokens[i]->claims;
        mu_scope scope;
        if (!claims)
            continue;
        MU_TRY(mu_scope_from_message(claims->scope, &scope));
        MU_TRY(mu_strings_format(&table, "%s\t%s\t%s\t%s", claims->id, mu_role_name(claims->role),
                                 reply->tokens[i]->revoked ? "revoked"
                                                           : mu_format_date(claims->expires).text,
                                 mu_scope_describe(&scope).text));
    }
    mu_table_print(&table);
    return MU_OK;
}

static int list_main(char **argv) {
    return mu_command_show("muster token list", "Lists the tokens that have not expired, by id.",
                           argv, list);
}

static mu_status revoke_token(mu_connection *connection, void *settings) {
    const mu_revocation *wish = settings;
    MU_SCOPED(mu_pb_drop) mu_pb_revoke_token_reply *reply = NULL;
    return mu_rpc_coordinator_revoke_token_wait(
        connection->channel,
        &MU_PB(revoke_token_request, .id = (char *)wish->id, .force = wish->force),
        mu_connection_deadline(connection), &reply);
}

static int revoke_main(char **argv) {
    mu_revocation wish = {0};
    const mu_option flags[] = {MU_FORCE_OPTION(&wish)};
    mu_command_line line = {
        .name = "muster token revoke",
        .summary = "Makes a token useless, and ends the calls that present it. Members that joined "
                   "with it stay: see 'muster member'.",
        MU_OPERAND("ID", &wish.id),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, NULL, revoke_token, &wish);
}

int mu_token_main(char **argv) {
    static const mu_command commands[] = {
        {"create", create_main, "Print a new token"},
        {"list", list_main, "List the tokens that have not expired"},
        {"revoke", revoke_main, "Make a token useless"},
    };
    return mu_command_dispatch("muster token",
                               "Manages the tokens with which workers and people join.", commands,
                               MU_COUNT(commands), argv);
}
