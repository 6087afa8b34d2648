/* `muster xgboost`: a coordinator with one job, for someone who wants only XGBoost's server. */
#include <inttypes.h>
#include <string.h>

#include "base/machine.h"
#include "base/process.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/local.h"
#include "services.h"
#include "tensor/piece.h"

#define PROGRAM "muster xgboost"
#define JOB "xgboost"

typedef struct server {
    mu_local_options local;
    uint64_t world_size, timeout, login_port, token_lifetime, memory;
    const char *listen;
    bool plaintext;
    mu_strings sans;

    mu_address address; /* of XGBoost's port */
} server;

static mu_status read_settings(server *settings) {
    if (!settings->world_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing --world-size: the number of sites");
    MU_TRY(mu_local_check(&settings->local));
    settings->address = (mu_address){.port = MU_XGBOOST_PORT};
    if (settings->listen)
        MU_TRY(mu_within(mu_address_parse(settings->listen, MU_XGBOOST_PORT, &settings->address),
                         "--listen"));
    if (!settings->plaintext && settings->login_port &&
        settings->login_port == settings->address.port)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--listen and --login-port both name port %u",
                        settings->address.port);
    return MU_OK;
}

/* The coordinator's own port serves logins. It shares a host with XGBoost's, so that the
 * certificate names that host. */
static mu_status start_for_logins(const server *settings, const mu_strings *flags,
                                  mu_local *cluster) {
    mu_local_options options = settings->local;
    mu_path state;
    if (!options.state_dir) {
        MU_TRY(mu_path_in_user_state("xgboost", &state));
        options.state_dir = state.text;
    }
    mu_address login = settings->address;
    login.port = (uint16_t)settings->login_port;
    /* The coordinator's own message would blame --listen. */
    if (mu_address_check_free(&login).code == MU_ALREADY_EXISTS)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "port %u, for logins, is in use; choose another with --login-port",
                        login.port);
    return mu_local_start(&options, mu_address_format(&login).text, flags, cluster);
}

static mu_status start_coordinator(const server *settings, mu_local *cluster) {
    MU_SCOPED(mu_strings_clear) mu_strings flags = {0};
    for (size_t i = 0; i < settings->sans.count; i++)
        MU_TRY(mu_strings_format(&flags, "--san=%s", settings->sans.items[i]));
    if (settings->memory)
        MU_TRY(mu_strings_format(&flags, "--collective-memory=%" PRIu64, settings->memory));
    if (!settings->plaintext)
        return start_for_logins(settings, &flags, cluster);
    /* A kept job's port would open at the next start, before the new flags could close it. */
    mu_local_options temporary = {.log_level = settings->local.log_level};
    return mu_local_start(&temporary, MU_LOCAL_LISTEN, &flags, cluster);
}

static bool is_as_wished(const mu_pb_job *job, const server *wish) {
    const mu_pb_job_settings *has = job->settings;
    mu_address at;
    return !*job->problem && has->world_size == wish->world_size &&
           has->timeout_seconds == wish->timeout && (bool)has->plaintext == wish->plaintext &&
           !mu_failed(mu_address_parse(has->xgboost, 0, &at)) &&
           (mu_text_equal(at.host, wish->address.host) ||
            (mu_host_is_wildcard(at.host) && mu_host_is_wildcard(wish->address.host))) &&
           (at.port == wish->address.port || !wish->address.port);
}

/* Keeps an earlier run's job, or replaces it if the flags have changed. A login names the job, and
 * so holds for its replacement. */
static mu_status provide_job(mu_connection *connection, const server *settings, mu_pb_job **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_jobs_reply *earlier = NULL;
    MU_TRY(mu_rpc_coordinator_list_jobs_wait(connection->channel, &MU_PB(list_jobs_request),
                                             mu_connection_deadline(connection), &earlier));
    for (size_t i = 0; i < earlier->n_jobs; i++) {
        const mu_pb_job *job = earlier->jobs[i];
        if (!job->settings || !mu_text_equal(job->settings->name, JOB))
            continue;
        if (is_as_wished(job, settings))
            return MU_PB_CLONE(*out, job);
        MU_SCOPED(mu_pb_drop) mu_pb_delete_job_reply *deleted = NULL;
        MU_TRY(mu_rpc_coordinator_delete_job_wait(connection->channel,
                                                  &MU_PB(delete_job_request, .name = JOB),
                                                  mu_connection_deadline(connection), &deleted));
    }
    mu_address_text address = mu_address_format(&settings->address);
    mu_pb_job_settings wish =
        MU_PB(job_settings, .name = JOB, .world_size = (uint32_t)settings->world_size,
              .timeout_seconds = (uint32_t)settings->timeout, .xgboost = address.text,
              .plaintext = settings->plaintext);
    return mu_rpc_coordinator_create_job_wait(connection->channel,
                                              &MU_PB(create_job_request, .settings = &wish),
                                              mu_connection_deadline(connection), out);
}

/* The first host in the certificate that XGBoost can dial: it cuts an IPv6 address at a colon. */
static mu_status choose_host(const server *settings, mu_address *out) {
    const char *listen = settings->address.host;
    MU_SCOPED(mu_strings_clear) mu_strings hosts = {0};
    MU_TRY(mu_strings_add_all(&hosts, settings->sans.items, settings->sans.count));
    MU_TRY(mu_host_is_wildcard(listen) ? mu_address_list_interfaces(&hosts)
                                       : mu_strings_add(&hosts, listen));
    for (size_t i = 0; i < hosts.count; i++) {
        if (!strchr(hosts.items[i], ':')) {
            MU_SET_TEXT(out->host, hosts.items[i]);
            return MU_OK;
        }
    }
    bool alone = hosts.count == 0 || mu_host_is_loopback(listen);
    MU_SET_TEXT(out->host, alone ? "localhost" : mu_machine_name().text);
    return MU_OK;
}

static mu_status print_login(mu_connection *connection, const server *settings, uint32_t rank) {
    mu_scope scope = {.kind = MU_PB_SCOPE_KIND_JOB, .name = JOB, .has_rank = true, .rank = rank};
    mu_pb_scope storage;
    mu_pb_create_token_request wish = MU_PB(create_token_request, .role = MU_PB_ROLE_CLIENT,
                                            .scope = mu_scope_to_message(&scope, &storage),
                                            .lifetime_seconds = settings->token_lifetime);
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    MU_TRY(mu_rpc_coordinator_create_token_wait(connection->channel, &wish,
                                                mu_connection_deadline(connection), &made));
    printf("Rank %" PRIu32 " logs in once:\n  muster login %s --out rank-%" PRIu32 "\n", rank,
           made->token, rank);
    return MU_OK;
}

static void print_context(const server *settings, const char *address, uint32_t rank) {
    static const struct {
        const char *setting, *file;
    } files[] = {{"server_cert", "ca"}, {"client_cert", "cert"}, {"client_key", "key"}};
    printf("Rank %" PRIu32 " trains inside:\n"
           "  with xgboost.collective.CommunicatorContext(\n"
           "      dmlc_communicator=\"federated\",\n"
           "      federated_server_address=\"%s\",\n"
           "      federated_world_size=%" PRIu64 ",\n"
           "      federated_rank=%" PRIu32 ",\n",
           rank, address, settings->world_size, rank);
    for (size_t i = 0; !settings->plaintext && i < MU_COUNT(files); i++)
        printf("      federated_%s_path=\"rank-%" PRIu32 "/%s.pem\",\n", files[i].setting, rank,
               files[i].file);
    puts("  ):\n");
}

static mu_status invite_sites(mu_connection *connection, const server *settings,
                              const char *listening) {
    mu_address dialled;
    MU_TRY(mu_address_parse(listening, 0, &dialled));
    MU_TRY(choose_host(settings, &dialled));
    for (uint32_t rank = 0; rank < settings->world_size; rank++) {
        if (!settings->plaintext)
            MU_TRY(print_login(connection, settings, rank));
        print_context(settings, mu_address_format(&dialled).text, rank);
    }
    fflush(stdout);
    return MU_OK;
}

static mu_status run(const server *settings, mu_local *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_job *job = NULL;
    MU_TRY(start_coordinator(settings, cluster));
    MU_TRY(provide_job(&cluster->connection, settings, &job));
    const char *listening = job->settings->xgboost;
    MU_TRY(invite_sites(&cluster->connection, settings, listening));
    if (settings->plaintext)
        fprintf(stderr,
                "Warning: with --plaintext, %s admits anyone as any rank, and encrypts nothing.\n",
                listening);
    else
        fputs("Send each site its own lines alone: a token is a secret. Earlier logins still "
              "hold.\n",
              stderr);
    fputs("To see who has arrived: muster job list --credentials ", stderr);
    mu_print_quoted(stderr, cluster->admin.text);
    fprintf(stderr, "\nServing XGBoost at %s; Ctrl-C stops it.\n", listening);
    return mu_local_run(cluster);
}

/* Returns the exit status. */
static int run_and_stop(server *settings) {
    mu_status understood = read_settings(settings);
    if (mu_failed(understood))
        return mu_options_mistake(PROGRAM, understood);
    mu_local cluster = {0};
    mu_status status = run(settings, &cluster);
    mu_status stopped = mu_local_stop(&cluster);
    return mu_process_conclude(PROGRAM, mu_failed(status) ? status : stopped);
}

int mu_xgboost_main(char **argv) {
    server settings = {.local.log_level = "warning",
                       .timeout = MU_DEFAULT_JOB_TIMEOUT,
                       .login_port = MU_COORDINATOR_PORT};
    const mu_option flags[] = {
        {"world-size", MU_OPTION_COUNT, &settings.world_size, "N", "The number of sites.", 1,
         MU_MAX_WORLD_SIZE},
        MU_TEXT_OPTION("listen", &settings.listen, "HOST:PORT",
                       "What XGBoost dials. Default: port 9091 on every interface."),
        MU_SWITCH_OPTION("plaintext", &settings.plaintext,
                         "No TLS, no logins and no state: the port admits anyone."),
        {"timeout", MU_OPTION_DURATION, &settings.timeout, "TIME",
         "How long a call waits for a missing site. Default: 5m.", 1, MU_LONGEST_JOB_TIMEOUT},
        MU_OPTION("san", MU_OPTION_LIST, &settings.sans, "NAME",
                  "A name or address by which the sites reach this machine. May be repeated."),
        {"login-port", MU_OPTION_COUNT, &settings.login_port, "PORT",
         "What 'muster login' dials, on the host of --listen. Default: 7100.", 0, UINT16_MAX},
        {"ttl", MU_OPTION_DURATION, &settings.token_lifetime, "TIME",
         "How long the sites have to log in. Default: 1d.", 1, UINT32_MAX},
        MU_TEXT_OPTION("state-dir", &settings.local.state_dir, "DIR",
                       "Keeps the CA and the logins. Default: ~/.local/state/muster/xgboost."),
        {"collective-memory", MU_OPTION_BYTES, &settings.memory, "SIZE",
         "Memory for the calls in flight. Default: a quarter of the machine's.", MU_MIB,
         UINT64_MAX},
        MU_LOCAL_LOG_OPTION(&settings.local),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Serves XGBoost's federated protocol over mutual TLS, for any number of "
                   "trainings, until it is interrupted. Prints each site's login command and "
                   "XGBoost settings.",
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (mu_options_parse(&line, argv, &exit_status))
        exit_status = run_and_stop(&settings);
    mu_strings_clear(&settings.sans);
    return exit_status;
}
