/* `muster job`. */
#include <inttypes.h>

#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/table.h"
#include "services.h"

static mu_status add_job(mu_strings *table, const mu_pb_job *job) {
    const mu_pb_job_settings *settings = job->settings;
    return mu_strings_format(
        table, "%s\t%u\t%us\t%s\t%s%s\t%" PRIu64 "\t%s\t%s", settings->name, settings->world_size,
        settings->timeout_seconds, settings->spread ? "workers" : "coordinator",
        *settings->xgboost ? settings->xgboost : "-", settings->plaintext ? " (plaintext)" : "",
        job->calls, mu_format_bytes(job->bytes_received).text,
        mu_format_bytes(job->bytes_sent).text);
}

static void print_news(const mu_pb_job *job) {
    const char *name = job->settings->name;
    const mu_pb_job_wait *wait = job->waiting;
    if (wait)
        printf("%s: call %" PRIu64 " (%s) has waited %.1f s for %s; %s arrived\n", name,
               wait->sequence, wait->method, (double)wait->waited_ms / 1e3,
               mu_format_ranks(wait->awaited, wait->n_awaited).text,
               mu_format_ranks(wait->arrived, wait->n_arrived).text);
    if (*job->problem)
        printf("%s: XGBoost is not served: %s\n", name, job->problem);
    if (job->failures > 0)
        printf("%s: %" PRIu64 " failed; the last: %s\n", name, job->failures, job->last_failure);
}

mu_status mu_print_jobs(mu_pb_job *const *jobs, size_t count) {
    if (count == 0) {
        puts("There is no job. See 'muster job create --help'.");
        return MU_OK;
    }
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_format(&table,
                             "JOB\tRANKS\tTIMEOUT\tREDUCED ON\tXGBOOST\tCALLS\tRECEIVED\tSENT"));
    for (size_t i = 0; i < count; i++) {
        if (!jobs[i]->settings)
            return MU_ERROR(MU_INTERNAL, "the coordinator sent a job with no settings");
        MU_TRY(add_job(&table, jobs[i]));
    }
    mu_table_print(&table);
    for (size_t i = 0; i < count; i++)
        print_news(jobs[i]);
    return MU_OK;
}

typedef struct create_settings {
    const char *name, *xgboost;
    uint64_t world_size, timeout;
    bool spread, plaintext, json;
} create_settings;

static mu_status check_wish(void *context) {
    const create_settings *wish = context;
    MU_TRY(mu_name_check(wish->name));
    if (wish->world_size == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing --world-size: the number of ranks");
    if (wish->plaintext && !mu_text_is_set(wish->xgboost))
        return MU_ERROR(MU_INVALID_ARGUMENT, "--plaintext needs --xgboost");
    if (!wish->xgboost)
        return MU_OK;
    return mu_within(mu_address_parse(wish->xgboost, MU_XGBOOST_PORT, &(mu_address){0}),
                     "--xgboost");
}

static mu_status create(mu_connection *connection, void *context) {
    const create_settings *wish = context;
    mu_pb_job_settings settings =
        MU_PB(job_settings, .name = (char *)wish->name, .world_size = (uint32_t)wish->world_size,
              .timeout_seconds = (uint32_t)wish->timeout, .spread = wish->spread,
              .xgboost = (char *)wish->xgboost, .plaintext = wish->plaintext);
    MU_SCOPED(mu_pb_drop) mu_pb_job *job = NULL;
    MU_TRY(mu_rpc_coordinator_create_job_wait(connection->channel,
                                              &MU_PB(create_job_request, .settings = &settings),
                                              mu_connection_deadline(connection), &job));
    if (wish->plaintext)
        fputs("Warning: anyone who reaches that port can act as any rank, and read the results.\n",
              stderr);
    return wish->json ? mu_print_message(&job->base) : mu_print_jobs(&job, 1);
}

static int create_main(char **argv) {
    create_settings wish = {0};
    const mu_option flags[] = {
        {"world-size", MU_OPTION_COUNT, &wish.world_size, "N", "The number of ranks.", 1,
         MU_MAX_WORLD_SIZE},
        {"timeout", MU_OPTION_DURATION, &wish.timeout, "TIME",
         "How long a call waits for a missing rank, such as 90 or 2h. Default: 5m.", 1, UINT32_MAX},
        MU_SWITCH_OPTION(
            "spread", &wish.spread,
            "Reduce large calls on the workers, which every rank must be able to dial."),
        MU_TEXT_OPTION("xgboost", &wish.xgboost, "HOST:PORT",
                       "Have the coordinator serve XGBoost's federated protocol there, with mutual "
                       "TLS. Port 0 picks a free one."),
        MU_SWITCH_OPTION("plaintext", &wish.plaintext, "Serve that port with no TLS, to anyone."),
        MU_JSON_OPTION(&wish.json),
    };
    mu_command_line line = {
        .name = "muster job create",
        .summary = "Makes a job: a set of ranks that call collectives together. It stays until it "
                   "is deleted, and serves one run after another.",
        MU_OPERAND("NAME", &wish.name),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, check_wish, create, &wish);
}

static mu_status list(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_jobs_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_jobs_wait(connection->channel, &MU_PB(list_jobs_request),
                                             mu_connection_deadline(connection), &reply));
    return json ? mu_print_message(&reply->base) : mu_print_jobs(reply->jobs, reply->n_jobs);
}

static int list_main(char **argv) {
    return mu_command_show(
        "muster job list",
        "Lists the jobs that you may see: their calls and bytes, who has arrived, and "
        "who is awaited and for how long.",
        argv, list);
}

static mu_status delete_job(mu_connection *connection, const char *name) {
    MU_SCOPED(mu_pb_drop) mu_pb_delete_job_reply *reply = NULL;
    return mu_rpc_coordinator_delete_job_wait(connection->channel,
                                              &MU_PB(delete_job_request, .name = (char *)name),
                                              mu_connection_deadline(connection), &reply);
}

static int delete_main(char **argv) {
    return mu_command_on_name(
        "muster job delete",
        "Deletes a job, closes its port and fails the calls that wait in it. Credentials "
        "for it stay, and would serve a new job of that name: see 'muster member'.",
        argv, delete_job);
}

int mu_job_main(char **argv) {
    static const mu_command commands[] = {
        {"create", create_main, "Make a job"},
        {"list", list_main, "List the jobs, and who each waits for"},
        {"delete", delete_main, "Delete a job"},
    };
    return mu_command_dispatch("muster job", "Manages the jobs in which ranks call collectives.",
                               commands, MU_COUNT(commands), argv);
}
