#include "daemons/plots.h"

#include "daemons/cluster.h"
#include "daemons/fixtures.h"
#include "daemons/script.h"
#include "support/coding.h"
#include "support/files.h"
#include "support/input.h"
#include "support/mutator.h"
#include "support/tiny_gguf.h"
#include "tensor/npy.h"

/* A request with a control message, and one with any other. */
#define SAY(method, ...) say(&mu_rpc_##method, &MU_PB(__VA_ARGS__))
#define SEND(method, message) say(&mu_rpc_##method, &(message))

/* A repeated field with one value. The comma makes a pointer of a string. */
#define ONE(field, ...)                                             \
    .n_##field = 1, .field = (__typeof__((void)0, __VA_ARGS__)[]) { \
        __VA_ARGS__                                                 \
    }

static mu_buffer seed;

static void direct(uint32_t direction, uint64_t value) {
    add_number_field(&seed, direction, value);
}

/* Takes `request`. */
static void say_bytes(const mu_method *method, mu_buffer *request) {
    add_bytes_field(&seed, type_of_method(method)->request.number, contents_of(request));
    mu_buffer_clear(request);
}

static void say(const mu_method *method, const void *message) {
    mu_buffer request = {0};
    add_encoded(&request, method->request, message);
    say_bytes(method, &request);
}

static mu_blob *blob_of(const void *bytes, size_t size) {
    mu_blob *blob = NULL;
    MUST(mu_blob_copy(bytes, size, &blob));
    return blob;
}

static void plot_tokens(void) {
    SAY(coordinator_create_token, create_token_request, .role = MU_PB_ROLE_CLIENT,
        .scope = &MU_PB(scope, .kind = MU_PB_SCOPE_KIND_JOB, .name = "a"));
    SAY(coordinator_revoke_token, revoke_token_request, .id = "$id");
    SAY(coordinator_renew, renew_request, .public_key = "$public_key");
    direct(AS, CLIENT);
    SAY(coordinator_enroll, enroll_request, .public_key = "$public_key");
    SAY(coordinator_remove_member, remove_member_request, .id = "$id");
}

static void plot_membership(void) {
    mu_pb_run_offer offer = MU_PB(
        run_offer, ONE(resources, &MU_PB(resource, .name = "GPU", .amount = 1)), ONE(gpu_ids, "0"));
    SAY(coordinator_hello, hello_request, ONE(model_types, "mixtral"), .address = "$address",
        .hardware = &MU_PB(hardware, .cores = 1, .memory_bytes = MU_MIB, .speed = MU_MIB),
        .host_name = "a", .public_key = "$public_key", .offer = &offer);
    SAY(coordinator_heartbeat, heartbeat_request, .session = "$session", .unix_ms = 1,
        .usage = &MU_PB(usage, .speed = 1), .counters = &MU_PB(counters, .calls = 1));
    SAY(coordinator_load_model, load_model_request, .path = "a.gguf", .name = "b", .dry_run = true);
    SAY(coordinator_status, status_request);
}

static void plot_drain(void) {
    SAY(coordinator_pause_worker, pause_worker_request, .id = "$id");
    SAY(coordinator_unload_model, unload_model_request, .name = "a");
    SAY(coordinator_drain_worker, drain_worker_request, .id = "$id");
    direct(FINISH, 0);
    SAY(coordinator_pause_worker, pause_worker_request, .id = "$id", .resume = true);
}

static void add_exec(const mu_method *method, const char *model) {
    static const float row[MU_RUN] = {1};
    MU_SCOPED(mu_exec_request_clear)
    mu_exec_request exec = {
        .id = 1,
        .rows = {MU_F32, 2, {1, MU_RUN}, blob_of(row, sizeof row)},
        .pair_rows = blob_of((uint32_t[]){0, 0}, 2 * sizeof(uint32_t)),
        .pair_experts = blob_of((uint32_t[]){0, 1}, 2 * sizeof(uint32_t)),
        .weights = method->client_streams ? blob_of(row, 2 * sizeof(float)) : NULL,
    };
    MU_SET_TEXT(exec.model, model);
    say(method, &exec);
}

static void plot_exec(void) {
    add_exec(&mu_rpc_coordinator_exec, "a");
    add_exec(&mu_rpc_coordinator_exec_stream, "a");
    SAY(coordinator_get_model, get_model_request, .name = "a",
        ONE(timings, &MU_PB(timing, .worker_id = "$id", .calls = 1, .compute_ns = 1)));
}

static void plot_direct_exec(void) {
    add_exec(&mu_rpc_worker_exec, "a");
    add_exec(&mu_rpc_worker_exec_stream, "a");
    SEND(worker_exec_stream, ((mu_exec_request){.id = 1, .cancel = true}));
}

static void plot_second_model(void) {
    SAY(coordinator_load_model, load_model_request, .path = "a.gguf", .name = "b", .quantize = 8);
    direct(FINISH, 0);
    add_exec(&mu_rpc_coordinator_exec, "b");
}

static void plot_worker_orders(void) {
    mu_pb_layer_experts layer = MU_PB(layer_experts, ONE(experts, 1U));
    mu_pb_read_expert_request read =
        MU_PB(read_expert_request, .fingerprint = "$fingerprint", .size = 2 * MU_RUN);
    SEND(coordinator_read_expert, read);
    SEND(worker_read_expert, read);
    SAY(worker_inspect, inspect_request, .path = "b.gguf");
    SAY(worker_load, load_request, .model = "b", .path = "b.gguf", ONE(assignments, &layer));
    SAY(worker_load, load_request, .model = "b", .path = "b.gguf"); /* which adds nothing */
    SAY(worker_inventory, inventory_request, .model = "a");
    SAY(worker_drop, drop_request, .model = "a", ONE(assignments, &layer));
}

static void plot_fetch(void) {
    mu_pb_manifest manifest =
        MU_PB(manifest, .fingerprint = "$fingerprint", .model_type = "mixtral",
              .hidden_size = MU_RUN, .inner_size = MU_RUN, .layers = 1, ONE(sparse_layers, 0U),
              .experts_per_layer = TINY_EXPERTS, ONE(formats, "bf16"),
              .activation = MU_PB_ACTIVATION_SILU);
    SAY(worker_load, load_request, .model = "b", .fingerprint = "$fingerprint",
        .manifest = &manifest, ONE(sources, &MU_PB(source, .complete = true)),
        ONE(assignments, &MU_PB(layer_experts, .n_experts = 2, .experts = (uint32_t[]){0, 1})));
    add_exec(&mu_rpc_worker_exec, "b");
}

/* Rank 0's part waits for rank 1's. */
static void add_round(const mu_method *method, mu_collective_request request) {
    MU_SCOPED(mu_blob_drop) mu_blob *data = blob_of((float[]){1, 2}, 2 * sizeof(float));
    request.piece.dtype = MU_F32;
    request.piece.data = data;
    request.piece.size = data->size;
    for (uint32_t rank = 0; rank < 2; rank++) {
        direct(AS, rank == 0 ? ADMIN : JOB_CLIENT);
        if (rank == 0)
            direct(HURRY, 0);
        request.piece.rank = rank;
        request.piece.client = 1 + rank;
        say(method, &request);
    }
}

static void plot_unary_collectives(void) {
    static const mu_method *const methods[] = {
        &mu_rpc_coordinator_allreduce, &mu_rpc_coordinator_allgather,
        &mu_rpc_coordinator_allgather_v, &mu_rpc_coordinator_broadcast,
        &mu_rpc_coordinator_barrier};
    for (uint64_t i = 0; i < MU_COUNT(methods); i++)
        add_round(methods[i], (mu_collective_request){"a", .piece.at.sequence = i});
}

static void plot_streamed_collectives(void) {
    const mu_method *stream = &mu_rpc_coordinator_collective_stream;
    mu_collective_request request = {"a", .piece.method = MU_ALLREDUCE};
    SAY(coordinator_join_job, join_job_request, .job = "a");
    add_round(stream, request);
    request.piece = (mu_piece){.method = MU_ALLGATHERV, .at = {1, 0}, .session = RECALL};
    add_round(stream, request);
    request.piece = (mu_piece){.rank = 1, .client = 2, .session = RECALL, .acknowledged = {2, 0}};
    request.piece.leaving = true;
    request.piece.reason = "a";
    direct(HURRY, 0);
    say(stream, &request);
}

/* With one rank, the latest ticket is sure to be its own. */
static void plot_reducer(void) {
    MU_SCOPED(mu_blob_drop) mu_blob *ticket = blob_of("$ticket", sizeof "$ticket" - 1);
    MU_SCOPED(mu_blob_drop) mu_blob *data = blob_of("01234567", 8);
    mu_collective_request request = {
        "b", .piece = {.method = MU_ALLREDUCE, .dtype = MU_I32, .data = data, .size = 16}};
    request.piece.client = 1;
    SAY(coordinator_create_job, create_job_request,
        .settings = &MU_PB(job_settings, .name = "b", .world_size = 1, .spread = true));
    SAY(coordinator_join_job, join_job_request, .job = "b");
    SEND(coordinator_collective_stream, request);
    request.ticket = ticket;
    request.piece.session = RECALL;
    request.piece.at.part = 1;
    SEND(worker_collective_stream, request);
}

/* By the numbers in federated.proto. */
static void plot_xgboost(void) {
    enum {
        SEQUENCE = 1,
        RANK,
        DATA
    };
    const mu_service *services[] = {&mu_rpc_xgboost_collective_federated_federated,
                                    &mu_rpc_xgboost_federated_federated};
    for (size_t i = 0, sequence = 0; i < MU_COUNT(services); i++) {
        for (size_t j = 0; j < 2 * services[i]->method_count; j++) {
            mu_buffer request = {0};
            add_number_field(&request, SEQUENCE, sequence++ / 2);
            add_number_field(&request, RANK, j % 2);
            add_bytes_field(&request, DATA, mu_reader_of("01234567", 8));
            if (j % 2 == 0)
                direct(HURRY, 0);
            say_bytes(services[i]->methods[j / 2], &request);
        }
    }
}

static void plot_peers(void) {
    mu_pb_peer_place place = MU_PB(peer_place, .job = "b", .rank = 1);
    SAY(coordinator_create_job, create_job_request,
        .settings = &MU_PB(job_settings, .name = "b", .world_size = 3, .timeout_seconds = 1));
    SAY(coordinator_certify_peer, certify_peer_request, .public_key = "$public_key", .job = "b");
    SAY(coordinator_attend_peers, attend_peers_request, .place = &place, .address = "a@a:1");
    SAY(coordinator_find_peer, find_peer_request, .place = &place);
    SAY(coordinator_delete_job, delete_job_request, .name = "b");
}

static void join_run(const char *run) {
    mu_pb_tensor_spec tensor = MU_PB(tensor_spec, .name = "a", .dtype = MU_PB_DATA_TYPE_F32,
                                     ONE(shape, (uint64_t)RUN_VALUES));
    SAY(coordinator_join_run, join_run_request, .run = (char *)run, .name = "a", .client = 1,
        .profile = &MU_PB(trainer_profile, .memory_bytes = MU_GIB), ONE(tensors, &tensor));
}

static void pull(void) {
    SAY(coordinator_pull, pull_request, .seat = RECALL);
    direct(FINISH, 0);
}

typedef enum push_kind {
    GRADIENT,
    DELTA,
    FIRST_WEIGHTS
} push_kind;

static void push(const mu_method *method, uint64_t id, push_kind kind) {
    MU_SCOPED(mu_blob_drop)
    mu_blob *data = blob_of((float[RUN_VALUES]){1}, RUN_VALUES * sizeof(float));
    mu_pb_push_header header =
        MU_PB(push_header, .lineage = RECALL, .samples = 1, .loss = 1, .seconds = 1,
              .initial = kind == FIRST_WEIGHTS, .delta = kind == DELTA,
              ONE(metrics, &MU_PB(metric, .name = "a", .value = 1)));
    say(method, &(mu_push_request){RECALL, id, 0, &header, data});
}

static void control(const char *run, mu_pb_run_action action) {
    SAY(coordinator_control_run, control_run_request, .name = (char *)run, .action = action,
        .path = "step-00000000");
}

static void plot_training(void) {
    direct(AS, RUN_CLIENT);
    join_run("a");
    pull();
    SAY(coordinator_trainer_heartbeat, trainer_heartbeat_request, .seat = RECALL, .local_step = 1);
    push(&mu_rpc_coordinator_push_stream, 1, GRADIENT);
    pull();
    SAY(coordinator_report_evaluation, report_evaluation_request, .seat = RECALL, .step = 1,
        .samples = 1, .loss = 1, ONE(metrics, &MU_PB(metric, .name = "a", .value = 1)));
    SAY(coordinator_list_runs, list_runs_request, .name = "a");
}

static void plot_two_trainers(void) {
    static char *const names[] = {"b", "c"};
    SAY(coordinator_create_run, create_run_request,
        .settings = &MU_PB(run_settings, .name = "c", .deltas = true, .pushes_per_step = 2,
                           .clip_norm = 1, .push_memory = 1));
    join_run("c");
    pull();
    push(&mu_rpc_coordinator_push, 1, FIRST_WEIGHTS);
    for (uint32_t shard = 0; shard < MU_COUNT(names); shard++) {
        SAY(coordinator_join_run, join_run_request, .run = "c", .name = names[shard], .client = 1,
            .wish_case = MU_PB_JOIN_RUN_REQUEST_HAS_SHARD, .shard = 1 + shard);
        pull();
        push(&mu_rpc_coordinator_push, 2, DELTA);
    }
}

static void plot_control(void) {
    join_run("a");
    control("a", MU_PB_RUN_ACTION_PAUSE);
    control("a", MU_PB_RUN_ACTION_CHECKPOINT);
    control("a", MU_PB_RUN_ACTION_LOAD);
    control("a", MU_PB_RUN_ACTION_RESUME);
    control("a", MU_PB_RUN_ACTION_FINISH);
    pull();
}

static void plot_first_weights(void) {
    SAY(coordinator_create_run, create_run_request,
        .settings = &MU_PB(run_settings, .name = "c", .asynchronous = true, .manual_start = true,
                           .optimizer = MU_PB_OPTIMIZER_SGD, .total_steps = 1, ONE(config, "1:a=1"),
                           ONE(buffers, "b*")));
    join_run("c");
    control("c", MU_PB_RUN_ACTION_START);
    pull();
    push(&mu_rpc_coordinator_push, 1, FIRST_WEIGHTS);
    pull();
    push(&mu_rpc_coordinator_push, 2, GRADIENT);
    pull();
}

/* It also tries the fence, since no such folder can be made unless its path is confined. */
static void plot_upload(void) {
    char folder[] = "/dev/null/../c";
    static const char text[] =
        "{\"0\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}" CUT "0123";
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    mu_reader pieces = mu_reader_of(text, sizeof text - 1);
    take_safetensors(&pieces, &file);
    SAY(coordinator_upload_weights, upload_weights_request, .data = {1, mu_buffer_data(&file)});
    SAY(coordinator_upload_weights, upload_weights_request, .upload = "$upload", .offset = 1,
        .data = {file.size - 1, mu_buffer_data(&file) + 1});
    SAY(coordinator_create_run, create_run_request, .upload = "$upload",
        .settings = &MU_PB(run_settings, .name = "c", .checkpoint_dir = folder));
    SAY(coordinator_delete_run, delete_run_request, .name = "c");
    SAY(coordinator_create_run, create_run_request,
        .settings = &MU_PB(run_settings, .name = "c", .checkpoint_dir = folder));
}

/* By the numbers in transport.proto. */
static void plot_flower(void) {
    enum {
        PARAMETERS_RESULT = 3,
        FIT_RESULT,
        EVALUATION,
        TENSORS = 1,
        PARAMETERS,
        EXAMPLES
    };
    mu_npy_header header = mu_npy_write_header(MU_F16, (uint64_t[]){2}, 1);
    for (uint32_t result = PARAMETERS_RESULT; result <= EVALUATION; result++) {
        mu_buffer request = {0};
        if (result != EVALUATION) {
            add_bytes(&request, header.bytes, header.size);
            add_text(&request, "0123");
            wrap_in_field(&request, TENSORS);
            wrap_in_field(&request, PARAMETERS);
        }
        add_number_field(&request, EXAMPLES, 1);
        wrap_in_field(&request, result);
        say_bytes(&mu_rpc_flwr_proto_flower_service_join, &request);
    }
}

static mu_pb_program *any_program(void) {
    static ProtobufCBinaryData word = {3, (uint8_t *)"a=1"};
    static mu_pb_program program;
    program = MU_PB(program, .kind = MU_PB_PROGRAM_KIND_COMMAND, .n_arguments = 1,
                    .arguments = &word, .n_variables = 1, .variables = &word);
    return &program;
}

#define WISH(which, ...)                                                                    \
    SAY(coordinator_run_group, group_request, .wish_case = MU_PB_GROUP_REQUEST_HAS_##which, \
        __VA_ARGS__)

/* Its members get as far as being refused by the fence, which a roll then reports. */
static void plot_group(void) {
    mu_pb_resource gpu = MU_PB(resource, .name = "GPU", .amount = 1);
    SAY(coordinator_reserve, reserve_request, .slots = 2, ONE(resources, &gpu));
    direct(HURRY, 0);
    WISH(SETTINGS, .settings = &MU_PB(group_settings, .program = any_program(), .job = true,
                                      .reservation = "$id", ONE(resources, &gpu)));
    WISH(ADD, .add = &MU_PB(add_members, .count = 2));
    direct(HURRY, 0);
    WISH(INPUT, .input = &MU_PB(member_input, ONE(keys, 1U)));
    direct(HURRY, 0);
    WISH(SIGNAL, .signal = 1);
    WISH(SORT, .sort = &MU_PB(sort_members));
    WISH(REMOVE, .remove = &MU_PB(remove_members, ONE(keys, 1U)));
    SAY(coordinator_status, status_request);
}

static void plot_member(void) {
    SAY(worker_run_member, member_order, .order_case = MU_PB_MEMBER_ORDER_HAS_LAUNCH,
        .launch = &MU_PB(launch, .program = any_program()));
}

static void plot_reflection(void) {
    SAY(reflection_v1_server_reflection_server_reflection_info, server_reflection_request,
        .message_request_case = MU_PB_SERVER_REFLECTION_REQUEST_HAS_FILE_CONTAINING_SYMBOL,
        .file_containing_symbol = "muster.v1.Tensor");
}

void sow_plots(void) {
    static void (*const plots[])(void) = {plot_tokens,
                                          plot_membership,
                                          plot_drain,
                                          plot_exec,
                                          plot_direct_exec,
                                          plot_second_model,
                                          plot_worker_orders,
                                          plot_fetch,
                                          plot_unary_collectives,
                                          plot_streamed_collectives,
                                          plot_reducer,
                                          plot_xgboost,
                                          plot_peers,
                                          plot_training,
                                          plot_two_trainers,
                                          plot_control,
                                          plot_first_weights,
                                          plot_upload,
                                          plot_flower,
                                          plot_group,
                                          plot_reflection};
    for (size_t i = 0; i < MU_COUNT(plots); i++) {
        plots[i]();
        sow(&seed);
    }
    /* The fence makes this one fail. */
    plot_member();
    sow_unchecked(&seed);
}
