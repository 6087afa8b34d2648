/* Many light workers in one process, until it is killed. members.py runs it.
 *
 * Each has a real worker's enrolment and session, so its own key, certificate, port and connection,
 * and differs only in that it cannot be given work. */
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "base/process.h"
#include "services.h"
#include "tensor/family.h"
#include "worker/enrolment.h"
#include "worker/session.h"

#define PROGRAM "bench-members"
#define LOOPBACK "127.0.0.1"

/* What all the members of the process share. */
typedef struct crowd {
    mu_worker_options options;
    mu_engine *engine;
    mu_shelf *shelf;
    mu_strings model_types;
} crowd;

typedef struct member {
    mu_path folder;
    mu_credentials credentials;
    mu_keyring *keyring;
    mu_gate *gate;
    mu_server *server;
    mu_session *session;
    mu_pb_hardware hardware;
    mu_pb_usage usage;
    mu_pb_counters counters;
    mu_pb_worker_info info;
} member;

static mu_status serve_ping(void *context, mu_request *request, const mu_pb_ping_request *ping) {
    (void)context, (void)ping;
    mu_rpc_worker_ping_reply(request, &MU_PB(ping_reply));
    return MU_OK;
}

/* As much as a busy worker has to say, and `calls` counts the heartbeats. */
static void measure(void *context) {
    member *self = context;
    uint64_t calls = self->counters.calls + 1;
    uint64_t bytes = calls * MU_GIB;
    self->usage = MU_PB(usage, .queued_calls = 1, .resident_bytes = 9 * MU_GIB,
                        .speed = self->hardware.speed);
    self->counters = MU_PB(counters, .calls = calls, .rows = calls, .pairs = 8 * calls,
                           .compute_ns = calls * MU_SECOND, .bytes_received = bytes,
                           .bytes_sent = bytes, .batched_calls = calls, .fetched_bytes = bytes);
}

static mu_status enrol(const crowd *all, uint64_t number, member *self) {
    mu_worker_options own = all->options;
    MU_TRY(mu_path_format(&self->folder, "%s/%" PRIu64, own.state_dir, number));
    MU_TRY(mu_folder_create(own.state_dir = self->folder.text));
    MU_TRY(mu_worker_enroll(all->engine, &own, &self->credentials));
    return mu_keyring_create(&self->credentials, &self->keyring);
}

static mu_status answer_dial_backs(const crowd *all, member *self) {
    static const mu_method *const methods[] = {&mu_rpc_worker_ping};
    static const mu_service service = {"muster.v1.Worker", methods, MU_COUNT(methods)};
    MU_TRY(mu_gate_create(self->credentials.ca, &self->gate));
    mu_server_options serving = {.services = {&service},
                                 .listen = {LOOPBACK},
                                 .credentials = &self->credentials,
                                 .gate = self->gate,
                                 .log = all->options.log};
    MU_TRY(mu_server_create(all->engine, &serving, &self->server));
    mu_rpc_worker_ping_serve(self->server, serve_ping, NULL);
    return mu_server_start(self->server);
}

static mu_status start_session(const crowd *all, member *self) {
    char *id = self->credentials.identity.id;
    self->hardware = MU_PB(hardware, .cores = 8, .memory_bytes = 16 * MU_GIB, .speed = 10 * MU_GIB);
    self->info = MU_PB(worker_info, .id = id, .host_name = id, .pid = (uint32_t)getpid(),
                       .release = MU_VERSION, .hardware = &self->hardware, .usage = &self->usage,
                       .counters = &self->counters);
    mu_session_options options = {.credentials = &self->credentials,
                                  .keep_in = self->folder.text,
                                  .server = self->server,
                                  .gate = self->gate,
                                  .shelf = all->shelf,
                                  .advertise = {LOOPBACK, mu_server_port(self->server)},
                                  .model_types = &all->model_types,
                                  .info = &self->info,
                                  .measure = measure,
                                  .context = self,
                                  .log = all->options.log};
    return mu_session_start(all->engine, &options, &self->session);
}

/* The earlier members go on while each later one enrols. Nothing is freed, as this is the whole of
 * the process. */
static mu_status run(crowd *all, uint64_t count) {
    if (!all->options.state_dir)
        return MU_ERROR(MU_INVALID_ARGUMENT, "run bench/members.py instead");
    member *members = NULL;
    MU_TRY(MU_NEW_ARRAY(members, count));
    MU_TRY(mu_engine_create(&all->engine));
    MU_TRY(mu_shelf_create(&all->shelf));
    MU_TRY(mu_family_list(&all->model_types));
    for (uint64_t i = 0; i < count; i++) {
        MU_TRY(enrol(all, i, &members[i]));
        MU_TRY(answer_dial_backs(all, &members[i]));
        MU_TRY(start_session(all, &members[i]));
    }
    mu_engine_run(all->engine);
    for (uint64_t i = 0; i < count; i++)
        MU_TRY(mu_session_refusal(members[i].session));
    return MU_OK;
}

int main(int argc, char **argv) {
    (void)argc;
    mu_process_prepare();
    mu_log_sink sink = MU_LOG_SINK;
    crowd all = {.options.log = {&sink, "member"}};
    uint64_t count = 1;
    const mu_option flags[] = {
        MU_TEXT_OPTION("join", &all.options.join, "TOKEN", "A worker's."),
        MU_TEXT_OPTION("state-dir", &all.options.state_dir, "DIR", "Gets a folder for each."),
        {"count", MU_OPTION_COUNT, &count, "N", "Default: 1.", 1, 10000},
    };
    mu_command_line line = {.name = PROGRAM,
                            .summary =
                                "Joins a cluster as many workers, which only send heartbeats.",
                            .options = flags,
                            .option_count = MU_COUNT(flags)};
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, run(&all, count));
}
