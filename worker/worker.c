#include "worker/worker.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/file.h"
#include "base/machine.h"
#include "base/text.h"
#include "daemon/caretaker.h"
#include "rpc/protocol.h"
#include "services.h"
#include "tensor/family.h"
#include "worker/collectives/reducer.h"
#include "worker/enrolment.h"
#include "worker/experts/executor.h"
#include "worker/experts/inspector.h"
#include "worker/experts/loader.h"
#include "worker/session.h"
#include "worker/site.h"
#include "worker/tasks/warden.h"

#define GRACE (4 * MU_SECOND)

/* Of the machine's memory, unless --memory says otherwise. */
enum {
    DEFAULT_MEMORY_PERCENT = 80
};

struct mu_worker {
    mu_worker_options options;
    int state_lock;
    mu_address listen, advertise;
    mu_credentials credentials;
    mu_keyring *keyring;
    atomic_bool hurried; /* to stop */

    mu_host_name host_name;
    mu_strings instruction_sets, model_types;
    mu_pb_hardware hardware;
    mu_pb_usage usage;
    mu_pb_counters counters;
    mu_pb_worker_info info;

    mu_engine *engine;
    mu_compute *compute;
    mu_speedometer speedometer;
    mu_shelf *shelf;
    mu_cache *cache;
    mu_library *library;
    mu_inspector inspector;
    mu_gate *gate;
    mu_server *server;
    mu_loader *loader;
    mu_executor *executor;
    mu_reducer reducer;
    mu_warden warden;
    mu_session *session;
    mu_caretaker *caretaker; /* only for the operator's own certificates */
    mu_worker_site site;
    mu_http *http;
};

static void measure(void *context) {
    mu_worker *worker = context;
    worker->counters = mu_executor_counters(worker->executor);
    worker->counters.collective_bytes = worker->reducer.bytes_received;
    worker->counters.fetched_bytes = mu_loader_fetched_bytes(worker->loader);
    worker->hardware.speed = mu_speedometer_read(&worker->speedometer);
    worker->usage = MU_PB(usage, .speed = worker->hardware.speed,
                          .queued_calls = mu_executor_queued(worker->executor),
                          .expert_bytes = mu_shelf_bytes(worker->shelf),
                          .resident_bytes = mu_machine_resident_bytes());
}

static mu_status serve_hello(void *context, mu_request *request,
                             const mu_pb_worker_hello_request *hello) {
    mu_worker *worker = context;
    const mu_strings *types = &worker->model_types;
    const mu_identity *caller = mu_request_identity(request);
    /* A job's site has no business with models, or with what this machine is. */
    MU_TRY(mu_identity_check_model(caller, caller->scope.name));
    uint32_t protocol = 0;
    MU_TRY(mu_protocol_agree("worker", mu_role_name(caller->role), hello->protocol, &protocol));
    if (*hello->model_type && !mu_strings_contain(types->items, types->count, hello->model_type))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the caller wants the model type '%.64s', and worker %s computes %s",
                        hello->model_type, worker->info.id,
                        mu_format_list(types->items, types->count).text);
    MU_SCOPED(mu_messages_clear) mu_messages models = {0};
    MU_TRY(mu_shelf_describe(worker->shelf, caller, &models));
    if (*hello->name)
        mu_log_write(&worker->options.log, MU_LOG_INFO, "hello from '%.64s' (%s)", hello->name,
                     caller->id);
    measure(worker);
    mu_rpc_worker_hello_reply(
        request, &MU_PB(worker_hello_reply, .protocol = protocol, .worker = &worker->info,
                        .n_model_types = types->count, .model_types = types->items,
                        .n_models = models.count, .models = models.items));
    return MU_OK;
}

static mu_status serve_ping(void *context, mu_request *request, const mu_pb_ping_request *ping) {
    (void)context, (void)ping;
    mu_rpc_worker_ping_reply(request, &MU_PB(ping_reply));
    return MU_OK;
}

static mu_status serve_revocations(void *context, mu_request *request,
                                   const mu_pb_revocations *revocations) {
    MU_TRY(mu_gate_learn(((mu_worker *)context)->gate, revocations));
    mu_rpc_worker_learn_revocations_reply(request, &MU_PB(learn_revocations_reply));
    return MU_OK;
}

static mu_status survey_machine(mu_worker *worker) {
    const mu_worker_options *options = &worker->options;
    MU_TRY(mu_compute_list_isas(&worker->instruction_sets));
    MU_TRY(mu_family_list(&worker->model_types));
    worker->host_name = mu_machine_name();
    if (mu_text_is_set(options->host_name)) {
        MU_SET_TEXT(worker->host_name.text, options->host_name);
        mu_text_trim(worker->host_name.text);
        mu_text_clean(worker->host_name.text);
    }
    worker->hardware =
        MU_PB(hardware, .cores = options->threads ? (uint32_t)options->threads : mu_machine_cores(),
              .memory_bytes = options->memory ? options->memory
                                              : mu_machine_memory() / 100 * DEFAULT_MEMORY_PERCENT,
              .n_instruction_sets = worker->instruction_sets.count,
              .instruction_sets = worker->instruction_sets.items);
    worker->info = MU_PB(worker_info, .id = worker->credentials.identity.id,
                         .host_name = worker->host_name.text, .pid = (uint32_t)getpid(),
                         .release = MU_VERSION, .hardware = &worker->hardware,
                         .usage = &worker->usage, .counters = &worker->counters);
    return MU_OK;
}

/* Checked before joining, so that a mistake here makes no member. */
static mu_status choose_addresses(mu_worker *worker) {
    const mu_worker_options *options = &worker->options;
    worker->listen = (mu_address){.port = MU_WORKER_PORT};
    if (options->listen)
        MU_TRY(mu_within(mu_address_parse(options->listen, MU_WORKER_PORT, &worker->listen),
                         "--listen"));
    else if (mu_failed(mu_address_check_free(&worker->listen)))
        worker->listen.port = 0;
    MU_TRY(mu_address_check_free(&worker->listen));
    if (options->advertise)
        MU_TRY(
            mu_within(mu_address_parse(options->advertise, 0, &worker->advertise), "--advertise"));
    if (mu_host_is_wildcard(worker->advertise.host))
        MU_SET_TEXT(worker->advertise.host,
                    mu_host_is_wildcard(worker->listen.host) ? "" : worker->listen.host);
    return MU_OK;
}

static mu_status open_cache(mu_worker *worker) {
    const mu_worker_options *options = &worker->options;
    mu_path folder;
    MU_TRY(options->cache_dir ? mu_path_format(&folder, "%s", options->cache_dir)
                              : mu_path_format(&folder, "%s/cache", options->state_dir));
    return mu_cache_open(folder.text, options->cache_size, worker->hardware.memory_bytes,
                         &worker->cache);
}

mu_status mu_worker_create(const mu_worker_options *options, mu_worker **out) {
    MU_SCOPED(mu_worker_drop) mu_worker *worker = NULL;
    MU_TRY(MU_NEW(worker));
    worker->options = *options;
    worker->state_lock = -1;
    MU_TRY(mu_folder_claim(options->state_dir, &worker->state_lock));
    MU_TRY(choose_addresses(worker));
    MU_TRY(survey_machine(worker));
    MU_TRY(mu_compute_create(worker->hardware.cores, &worker->compute));
    MU_TRY(mu_speedometer_start(worker->compute, options->speed, worker->hardware.memory_bytes,
                                &worker->speedometer));
    worker->hardware.speed = mu_speedometer_read(&worker->speedometer);
    MU_TRY(open_cache(worker));
    MU_TRY(mu_shelf_create(&worker->shelf));
    MU_TRY(mu_engine_create(&worker->engine));
    MU_TRY(mu_host_open(options->collective_memory, options->log, &worker->reducer.host));
    MU_TRY(mu_warden_open(&worker->options.run, &worker->reducer.host, &worker->warden));
    worker->site = (mu_worker_site){&worker->server, &worker->session};
    if (mu_text_is_set(options->http))
        MU_TRY(mu_worker_site_open(worker->engine, options->http, options->log, &worker->site,
                                   &worker->http));
    *out = MU_TAKE(worker);
    return MU_OK;
}

static mu_status serve_experts(mu_worker *worker) {
    const mu_worker_options *options = &worker->options;
    mu_loader_options loading = {
        .shelf = worker->shelf,
        .compute = worker->compute,
        .model_dirs = &options->model_dirs,
        .cache = worker->cache,
        .credentials = &worker->credentials,
        .memory = worker->hardware.memory_bytes,
        .threads = worker->hardware.cores,
        .log = options->log,
    };
    MU_TRY(mu_loader_create(worker->engine, worker->server, &loading, &worker->loader));
    mu_executor_options executing = {worker->shelf, worker->compute, &worker->speedometer,
                                     worker->info.id};
    MU_TRY(mu_executor_create(worker->engine, worker->server, &executing, &worker->executor));
    mu_library_options lending = {&options->model_dirs, mu_cache_lend, worker->cache};
    MU_TRY(mu_library_create(worker->reducer.host.driver.engine, &lending, &worker->library));
    mu_rpc_worker_read_expert_serve(worker->server, mu_library_lend, worker->library);
    worker->inspector = (mu_inspector){worker->library, &options->model_dirs};
    mu_inspector_serve(worker->server, &worker->inspector);
    return MU_OK;
}

static mu_status start_server(mu_worker *worker) {
    const mu_worker_options *options = &worker->options;
    MU_TRY(mu_gate_create(worker->credentials.ca, &worker->gate));
    mu_server_options serving = {
        .services = {&mu_rpc_worker},
        .listen = worker->listen,
        .credentials = &worker->credentials,
        .gate = worker->gate,
        .bulk = worker->reducer.host.driver.engine,
        .log = options->log,
    };
    MU_TRY(mu_server_create(worker->engine, &serving, &worker->server));
    MU_TRY(serve_experts(worker));
    mu_rpc_worker_hello_serve(worker->server, serve_hello, worker);
    mu_rpc_worker_ping_serve(worker->server, serve_ping, NULL);
    mu_rpc_worker_learn_revocations_serve(worker->server, serve_revocations, worker);
    mu_reducer_serve(worker->server, worker->gate, &worker->reducer);
    MU_TRY(mu_warden_serve(worker->server, &worker->credentials.addresses, &worker->warden));
    MU_TRY(mu_server_start(worker->server));
    return mu_host_start(&worker->reducer.host);
}

static mu_status start_session(mu_worker *worker) {
    mu_session_options options = {
        .credentials = &worker->credentials,
        .keep_in = worker->options.tls_dir ? NULL : worker->options.state_dir,
        .server = worker->server,
        .gate = worker->gate,
        .shelf = worker->shelf,
        .advertise = worker->advertise,
        .model_types = &worker->model_types,
        .offer = worker->warden.offer,
        .info = &worker->info,
        .measure = measure,
        .context = worker,
        .log = worker->options.log,
    };
    if (options.advertise.port == 0)
        options.advertise.port = mu_server_port(worker->server);
    return mu_session_start(worker->engine, &options, &worker->session);
}

static mu_status reload_certificate(void *context) {
    const mu_worker *worker = context;
    return mu_keyring_reload(worker->keyring, worker->options.tls_dir);
}

mu_status mu_worker_run(mu_worker *worker) {
    mu_status enrolled = mu_worker_enroll(worker->engine, &worker->options, &worker->credentials);
    if (mu_failed(enrolled))
        return enrolled.code == MU_CANCELLED ? MU_OK : enrolled;
    MU_TRY(mu_keyring_create(&worker->credentials, &worker->keyring));
    MU_TRY(start_server(worker));
    MU_TRY(start_session(worker));
    if (worker->options.tls_dir)
        MU_TRY(mu_caretaker_create(worker->engine, reload_certificate, worker, worker->options.log,
                                   &worker->caretaker));
    mu_log_write(&worker->options.log, MU_LOG_INFO,
                 "%u threads with %s kernels at %s a second, %s for experts",
                 worker->hardware.cores, mu_compute_isa(worker->compute),
                 mu_format_bytes(worker->hardware.speed).text,
                 mu_format_bytes(worker->hardware.memory_bytes).text);
    mu_engine_run(worker->engine);
    mu_session_hand_over(worker->session,
                         mu_now() + mu_span_of((double)worker->options.drain_timeout),
                         &worker->hurried);
    return mu_session_refusal(worker->session);
}

void mu_worker_stop(mu_worker *worker, bool urgent) {
    worker->hurried = urgent;
    mu_engine_stop(worker->engine);
}

void mu_worker_destroy(mu_worker *worker) {
    mu_http_drop(&worker->http);
    mu_caretaker_drop(&worker->caretaker);
    mu_session_drop(&worker->session);
    mu_reducer_stop(&worker->reducer);
    mu_warden_close(&worker->warden, mu_now() + GRACE);
    if (worker->server)
        mu_server_close(worker->server, mu_now() + GRACE);
    mu_executor_drop(&worker->executor);
    mu_loader_drop(&worker->loader);
    mu_library_drop(&worker->library);
    mu_server_drop(&worker->server);
    mu_host_close(&worker->reducer.host);
    mu_gate_drop(&worker->gate);
    mu_engine_drop(&worker->engine);
    mu_shelf_drop(&worker->shelf);
    mu_cache_drop(&worker->cache);
    mu_compute_drop(&worker->compute);
    mu_strings_clear(&worker->instruction_sets);
    mu_strings_clear(&worker->model_types);
    mu_credentials_clear(&worker->credentials);
    mu_keyring_drop(&worker->keyring);
    mu_fd_drop(&worker->state_lock);
    free(worker);
}
