#include "coordinator/coordinator.h"

#include <unistd.h>

#include "base/file.h"
#include "base/machine.h"
#include "base/path.h"
#include "base/text.h"
#include "coordinator/collectives/errands.h"
#include "coordinator/experts/couriers.h"
#include "coordinator/experts/experts.h"
#include "coordinator/members/members.h"
#include "services.h"

#define GRACE (5 * MU_SECOND)

enum {
    DEFAULT_HEARTBEAT_TIMEOUT = 10
};

struct mu_coordinator {
    mu_coordinator_options options;
    int state_lock;
    mu_path admin;
    mu_issuer issuer;
    mu_members members; /* owns what it points to */
    mu_experts experts; /* likewise, but for the roster and the folders */
    mu_membership *membership;
    mu_couriers *couriers;
    mu_jobs jobs;
};

static mu_status reply_status(void *context, mu_request *request, const mu_messages *jobs) {
    const mu_coordinator *coordinator = context;
    MU_SCOPED(mu_messages_clear) mu_messages workers = {0};
    MU_SCOPED(mu_messages_clear) mu_messages models = {0};
    MU_TRY(mu_roster_describe(coordinator->members.roster, &workers));
    MU_TRY(
        mu_registry_describe(coordinator->experts.registry, mu_request_identity(request), &models));
    const mu_strings *addresses = &coordinator->issuer.credentials.addresses;
    mu_pb_coordinator_info self =
        MU_PB(coordinator_info, .n_addresses = addresses->count, .addresses = addresses->items,
              .release = MU_VERSION, .pid = (uint32_t)getpid(),
              .resident_bytes = mu_machine_resident_bytes());
    mu_rpc_coordinator_status_reply(
        request, &MU_PB(status_reply, .coordinator = &self, .n_workers = workers.count,
                        .workers = workers.items, .n_models = models.count, .models = models.items,
                        .n_jobs = jobs->count, .jobs = jobs->items));
    return MU_OK;
}

static mu_status serve_status(void *context, mu_request *request,
                              const mu_pb_status_request *message) {
    (void)message;
    mu_coordinator *coordinator = context;
    return mu_survey_start(&coordinator->jobs, request, reply_status, coordinator);
}

static mu_status open_port(mu_coordinator *coordinator) {
    const mu_coordinator_options *options = &coordinator->options;
    mu_members *members = &coordinator->members;
    mu_issuer *issuer = &coordinator->issuer;
    mu_address listen = {.port = MU_COORDINATOR_PORT};
    if (options->listen)
        MU_TRY(
            mu_within(mu_address_parse(options->listen, MU_COORDINATOR_PORT, &listen), "--listen"));
    MU_TRY(mu_issuer_open(options, listen.host, issuer));
    MU_TRY(mu_gate_create(issuer->credentials.ca, &members->gate));
    mu_server_options serving = {
        .services = {&mu_rpc_coordinator},
        .listen = listen,
        .credentials = &issuer->credentials,
        .gate = members->gate,
        .bulk = coordinator->jobs.host.driver.engine,
        .log = options->log,
    };
    MU_TRY(mu_server_create(members->engine, &serving, &members->server));
    return mu_issuer_set_port(issuer, mu_server_port(members->server));
}

static mu_status serve_members(mu_coordinator *coordinator) {
    const mu_coordinator_options *options = &coordinator->options;
    mu_members *members = &coordinator->members;
    if (coordinator->issuer.authority) {
        MU_TRY(mu_path_resolve(options->state_dir, &coordinator->admin));
        MU_TRY(mu_path_format(&coordinator->admin, "%s/" MU_ADMIN_FOLDER, coordinator->admin.text));
        MU_TRY(
            mu_issuer_provide_admin(&coordinator->issuer, members->store, coordinator->admin.text));
    }
    MU_TRY(mu_roster_open(members->store, options->log, &members->roster));
    MU_TRY(mu_access_serve(members));
    uint64_t timeout =
        options->heartbeat_timeout ? options->heartbeat_timeout : DEFAULT_HEARTBEAT_TIMEOUT;
    return mu_membership_serve(members, (mu_time)timeout * MU_SECOND, &coordinator->membership);
}

static mu_status serve_experts(mu_coordinator *coordinator) {
    const mu_members *members = &coordinator->members;
    const mu_credentials *credentials = &coordinator->issuer.credentials;
    mu_experts *experts = &coordinator->experts;
    experts->roster = members->roster;
    experts->model_dirs = &coordinator->options.model_dirs;
    MU_TRY(mu_registry_open(members->store, members->log, &experts->registry));
    MU_TRY(mu_router_create(members->engine, credentials, &experts->router));
    MU_TRY(mu_runner_create(members->engine, "muster-disk", &experts->disk));
    mu_models_serve(members->server, experts);
    mu_exec_serve(members->server, experts);
    return mu_couriers_create(members->engine, credentials, members->roster, experts->registry,
                              experts->router, &coordinator->couriers);
}

static mu_status serve_jobs(mu_coordinator *coordinator) {
    mu_jobs_serve(coordinator->members.server, &coordinator->jobs);
    mu_collectives_serve(coordinator->members.server, &coordinator->jobs);
    return mu_jobs_restore(&coordinator->jobs, &coordinator->members);
}

mu_status mu_coordinator_create(const mu_coordinator_options *options, mu_coordinator **out) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = NULL;
    MU_TRY(MU_NEW(coordinator));
    coordinator->options = *options;
    coordinator->state_lock = -1;
    mu_members *members = &coordinator->members;
    *members = (mu_members){.issuer = &coordinator->issuer, .log = options->log};
    MU_TRY(mu_folder_claim(options->state_dir, &coordinator->state_lock));
    MU_TRY(mu_engine_create(&members->engine));
    MU_TRY(mu_store_open(members->engine, options->state_dir, &members->store));
    MU_TRY(mu_host_open(options->collective_memory, options->log, &coordinator->jobs.host));
    MU_TRY(open_port(coordinator));
    MU_TRY(serve_members(coordinator));
    MU_TRY(serve_experts(coordinator));
    MU_TRY(serve_jobs(coordinator));
    mu_rpc_coordinator_status_serve(members->server, serve_status, coordinator);
    MU_TRY(mu_server_start(members->server));
    MU_TRY(mu_host_start(&coordinator->jobs.host));
    const mu_strings *addresses = &coordinator->issuer.credentials.addresses;
    mu_log_write(&options->log, MU_LOG_INFO, "listening at %s, with its state in %s",
                 mu_format_list(addresses->items, addresses->count).text, options->state_dir);
    *out = MU_TAKE(coordinator);
    return MU_OK;
}

const char *mu_coordinator_admin(const mu_coordinator *coordinator) {
    return coordinator->issuer.authority ? coordinator->admin.text : NULL;
}

mu_status mu_coordinator_invite_first_worker(mu_coordinator *coordinator, char **out) {
    const mu_members *members = &coordinator->members;
    if (!coordinator->issuer.authority || !mu_list_is_empty(&members->roster->entries))
        return MU_OK;
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    MU_TRY(mu_issuer_make_token(members->issuer,
                                &MU_PB(create_token_request, .role = MU_PB_ROLE_WORKER), &made));
    MU_TRY(mu_store_write_and_wait(
        members->store, &(mu_change){MU_TABLE_TOKENS, made->claims->id, made->claims}, 1));
    return mu_text_format(out, "%s", made->token);
}

void mu_coordinator_run(mu_coordinator *coordinator) {
    mu_engine_run(coordinator->members.engine);
}

void mu_coordinator_stop(mu_coordinator *coordinator) {
    mu_engine_stop(coordinator->members.engine);
}

void mu_coordinator_destroy(mu_coordinator *coordinator) {
    mu_members *members = &coordinator->members;
    mu_experts *experts = &coordinator->experts;
    mu_time deadline = mu_now() + GRACE;
    mu_jobs_stop(&coordinator->jobs, deadline);
    if (members->server)
        mu_server_close(members->server, deadline);
    mu_membership_drop(&coordinator->membership);
    mu_couriers_drop(&coordinator->couriers);
    mu_runner_drop(&experts->disk);
    mu_router_drop(&experts->router);
    mu_registry_drop(&experts->registry);
    mu_store_drop(&members->store);
    mu_roster_drop(&members->roster);
    mu_server_drop(&members->server);
    mu_host_close(&coordinator->jobs.host);
    mu_gate_drop(&members->gate);
    mu_engine_drop(&members->engine);
    mu_issuer_clear(&coordinator->issuer);
    mu_fd_drop(&coordinator->state_lock);
    free(coordinator);
}
