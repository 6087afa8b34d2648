#include "coordinator/coordinator.h"

#include "base/backoff.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "client/state.h"
#include "coordinator/experts/survey.h"
#include "coordinator/training/runs.h"
#include "coordinator/watch/site.h"
#include "coordinator/watch/status.h"
#include "services.h"

#define GRACE (5 * MU_SECOND)

static mu_status open_port(mu_coordinator *coordinator) {
    const mu_coordinator_options *options = &coordinator->options;
    mu_members *members = &coordinator->members;
    mu_issuer *issuer = &coordinator->issuer;
    MU_TRY(mu_issuer_open(options, issuer));
    MU_TRY(mu_gate_create(issuer->credentials.ca, &members->gate));
    mu_server_options serving = {
        .services = {&mu_rpc_coordinator},
        .listen = options->listen,
        .credentials = &issuer->credentials,
        .gate = members->gate,
        .bulk = coordinator->jobs.host.driver.engine,
        .log = options->log,
    };
    MU_TRY(mu_server_create(members->engine, &serving, &members->server));
    mu_address local = options->listen;
    local.port = mu_server_port(members->server);
    if (mu_host_is_wildcard(local.host))
        MU_SET_TEXT(local.host, "127.0.0.1");
    coordinator->address = mu_address_format(&local);
    return mu_issuer_set_port(issuer, local.port);
}

static mu_status serve_members(mu_coordinator *coordinator) {
    const mu_coordinator_options *options = &coordinator->options;
    mu_members *members = &coordinator->members;
    if (coordinator->issuer.authority) {
        MU_TRY(mu_path_format(&coordinator->admin, "%s/" MU_ADMIN_FOLDER, options->state_dir));
        MU_TRY(
            mu_issuer_provide_admin(&coordinator->issuer, members->store, coordinator->admin.text));
    }
    MU_TRY(mu_roster_open(members->store, options->log, &members->roster));
    MU_TRY(mu_access_serve(members));
    return mu_membership_serve(members, options->heartbeat_timeout, &coordinator->membership);
}

static mu_status serve_experts(mu_coordinator *coordinator) {
    const mu_members *members = &coordinator->members;
    const mu_credentials *credentials = &coordinator->issuer.credentials;
    mu_experts *experts = &coordinator->experts;
    mu_time patience = coordinator->options.heartbeat_timeout;
    experts->engine = members->engine;
    experts->credentials = credentials;
    experts->roster = members->roster;
    experts->model_dirs = &coordinator->options.model_dirs;
    /* A worker may be that long between its tries to come back. */
    mu_time latest_try = mu_now() + MU_BACKOFF_LONGEST;
    experts->gathered = mu_list_is_empty(&members->roster->entries) ? 0 : latest_try + MU_SECOND;
    MU_TRY(mu_registry_open(members->engine, members->store, members->log, latest_try + patience,
                            &experts->registry));
    MU_TRY(mu_router_create(members->engine, credentials, &experts->router));
    MU_TRY(mu_runner_create(members->engine, "muster-disk", &experts->disk));
    mu_models_serve(members->server, experts);
    mu_exec_serve(members->server, experts);
    MU_TRY(mu_library_create(coordinator->jobs.host.driver.engine,
                             &(mu_library_options){.model_dirs = experts->model_dirs},
                             &coordinator->library));
    mu_rpc_coordinator_read_expert_serve(members->server, mu_library_lend, coordinator->library);
    return mu_steward_create(members->server, experts, patience, &coordinator->steward);
}

static mu_status serve_jobs(mu_coordinator *coordinator) {
    mu_jobs_serve(coordinator->members.server, &coordinator->jobs);
    mu_collectives_serve(coordinator->members.server, &coordinator->jobs);
    mu_directory_serve(coordinator->members.server, &coordinator->jobs, &coordinator->directory);
    return mu_jobs_restore(&coordinator->jobs, &coordinator->members);
}

static mu_status assemble(mu_coordinator *coordinator) {
    const mu_coordinator_options *options = &coordinator->options;
    mu_members *members = &coordinator->members;
    *members = (mu_members){.issuer = &coordinator->issuer, .log = options->log};
    MU_TRY(mu_folder_claim(options->state_dir, &coordinator->state_lock));
    MU_TRY(mu_state_check_whole(options->state_dir));
    MU_TRY(mu_engine_create(&members->engine));
    MU_TRY(mu_store_open(members->engine, options->state_dir, &members->store));
    MU_TRY(mu_host_open(options->collective_memory, options->log, &coordinator->jobs.host));
    MU_TRY(open_port(coordinator));
    MU_TRY(serve_members(coordinator));
    MU_TRY(serve_experts(coordinator));
    MU_TRY(serve_jobs(coordinator));
    mu_groups_serve(&coordinator->groups, &coordinator->jobs, options->heartbeat_timeout);
    MU_TRY(mu_runs_open(coordinator, members, coordinator->jobs.host.driver.engine,
                        options->state_dir, &coordinator->runs));
    mu_status_serve(members->server, coordinator);
    MU_TRY(mu_server_start(members->server));
    MU_TRY(mu_host_start(&coordinator->jobs.host));
    MU_TRY(mu_runs_restore(coordinator->runs));
    if (options->http)
        MU_TRY(mu_site_open(coordinator, &coordinator->http));
    MU_TRY(mu_upkeep_start(coordinator));
    const mu_strings *addresses = &coordinator->issuer.credentials.addresses;
    mu_log_write(&options->log, MU_LOG_INFO, "listening at %s, with its state in %s",
                 mu_format_list(addresses->items, addresses->count).text, options->state_dir);
    return MU_OK;
}

void mu_coordinator_prepare_process(void) {
    mu_process_prepare();
    mu_process_keep_memory();
}

mu_status mu_coordinator_create(const mu_coordinator_config *config, mu_coordinator **out) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = NULL;
    MU_TRY(MU_NEW(coordinator));
    *coordinator = (mu_coordinator){.log_sink = MU_LOG_SINK,
                                    .state_lock = -1,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .stopped = PTHREAD_COND_INITIALIZER};
    MU_TRY(mu_coordinator_options_read(config, &coordinator->log_sink, &coordinator->options));
    MU_TRY(assemble(coordinator));
    *out = MU_TAKE(coordinator);
    return MU_OK;
}

const char *mu_coordinator_address(const mu_coordinator *coordinator) {
    return coordinator->address.text;
}

const char *mu_coordinator_admin(const mu_coordinator *coordinator) {
    return coordinator->issuer.authority ? coordinator->admin.text : NULL;
}

mu_status mu_coordinator_set_log_level(mu_coordinator *coordinator, mu_log_level level) {
    return mu_log_sink_set_level(&coordinator->log_sink, level);
}

mu_status mu_coordinator_set_log_file(mu_coordinator *coordinator, const char *path) {
    if (path)
        return mu_log_sink_open(&coordinator->log_sink, path);
    mu_log_sink_close(&coordinator->log_sink);
    return MU_OK;
}

void mu_coordinator_wind_down(mu_coordinator *coordinator) {
    mu_members *members = &coordinator->members;
    mu_experts *experts = &coordinator->experts;
    mu_http_drop(&coordinator->http);
    mu_caretaker_drop(&coordinator->caretaker);
    /* A run's callback may be waiting for one. */
    while (coordinator->deposits > 0)
        mu_engine_step(members->engine, MU_NEVER);
    if (coordinator->runs)
        coordinator->saved = mu_runs_stop(coordinator->runs);
    mu_time deadline = mu_now() + GRACE;
    mu_jobs_stop(&coordinator->jobs, deadline);
    mu_groups_stop(&coordinator->groups);
    if (members->server)
        mu_server_close(members->server, deadline);
    mu_membership_drop(&coordinator->membership);
    mu_steward_drop(&coordinator->steward);
    mu_library_drop(&coordinator->library);
    mu_runner_drop(&experts->disk);
    mu_end_searches(experts);
    mu_router_drop(&experts->router);
    mu_registry_drop(&experts->registry);
    mu_store_drop(&members->store);
    mu_roster_drop(&members->roster);
    mu_server_drop(&members->server);
    mu_directory_close(&coordinator->directory);
    mu_fd_drop(&coordinator->state_lock);
}

void mu_coordinator_destroy(mu_coordinator *coordinator) {
    if (!coordinator)
        return;
    mu_coordinator_join(coordinator);
    mu_runs_drop(&coordinator->runs);
    mu_host_close(&coordinator->jobs.host);
    mu_gate_drop(&coordinator->members.gate);
    mu_engine_drop(&coordinator->members.engine);
    mu_credentials_clear(&coordinator->invitation);
    mu_issuer_clear(&coordinator->issuer);
    mu_coordinator_options_clear(&coordinator->options);
    mu_log_sink_close(&coordinator->log_sink);
    pthread_cond_destroy(&coordinator->stopped);
    pthread_mutex_destroy(&coordinator->lock);
    free(coordinator);
}
