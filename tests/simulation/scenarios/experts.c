/* Clients run a model while an operator drains workers and loads another. Every answer is right and
 * has the same bits, and in the end each worker holds just what the plan says. */
#include <fcntl.h>
#include <math.h>

#include "base/file.h"
#include "base/text.h"
#include "faults.h"
#include "scenario.h"
#include "services.h"
#include "support/testing.h"
#include "tensor/safetensors_writer.h"
#include "worker/experts/shelf.h"

#define MODEL "tiny"
#define OTHER_MODEL "other"
#define TOLERANCE 1e-4
#define EXEC_TIMEOUT (8 * MU_SECOND)
#define LONGEST_STALL (4 * MU_SECOND)

/* These wait out the faults. */
#define LONG_CALL (2 * SIM_RECOVERY)

enum {
    LAYERS = 2,
    EXPERTS = 6,
    WIDTH = 16, /* hidden and inner */
    ROWS = 3,
    MAX_PAIRS = 8,
    CLIENTS = 2,
    LATE_LOAD_ODDS = 20
};

typedef float vector[WIDTH];

static vector weights[LAYERS][EXPERTS][3][WIDTH]; /* gate, down, up */
static vector rows[ROWS];

static struct {
    bool given;
    vector values;
} first_answers[LAYERS][EXPERTS][ROWS];

static uint32_t replicas;
static bool loaded;
static unsigned calm_answers[CLIENTS];
static sim_node *clients[CLIENTS], *operator_node;

static void fill(float *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(test_random(&seed) % 2001) / 2000 - 0.5F;
}

static mu_status write_weights(int fd) {
    MU_SCOPED(mu_safetensors_writer_drop) mu_safetensors_writer *writer = NULL;
    MU_TRY(mu_safetensors_writer_create(fd, &writer));
    for (int i = 0; i < LAYERS * EXPERTS * 3; i++) {
        char name[96] = "";
        mu_text_append(name, sizeof name, "model.layers.%d.block_sparse_moe.experts.%d.w%d.weight",
                       i / 3 / EXPERTS, i / 3 % EXPERTS, i % 3 + 1);
        MU_TRY(mu_safetensors_declare(
            writer, &(mu_tensor){name, MU_F32, 2, .shape = (uint64_t[]){WIDTH, WIDTH}}));
    }
    MU_TRY(mu_safetensors_begin(writer));
    MU_TRY(mu_safetensors_write(writer, weights, sizeof weights));
    return mu_safetensors_finish(writer, &(mu_file_seal){0});
}

static void prepare(const char *model_dir) {
    fill((float *)weights, sizeof weights / sizeof(float), 1);
    fill((float *)rows, sizeof rows / sizeof(float), 2);
    mu_path path;
    char config[256] = "";
    mu_text_append(config, sizeof config,
                   "{\"model_type\": \"mixtral\", \"num_hidden_layers\": %d, "
                   "\"num_local_experts\": %d, \"hidden_size\": %d, \"intermediate_size\": %d}",
                   LAYERS, EXPERTS, WIDTH, WIDTH);
    SIM_MUST(mu_path_format(&path, "%s/" MODEL, model_dir));
    SIM_MUST(mu_folder_create(path.text));
    SIM_MUST(mu_file_replace(path.text, "config.json", config));
    SIM_MUST(mu_path_format(&path, "%s/" MODEL "/model.safetensors", model_dir));
    MU_SCOPED(mu_fd_drop) int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    SIM_MUST(write_weights(fd));
}

static double dot(const vector a, const vector b) {
    double sum = 0;
    for (size_t i = 0; i < WIDTH; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void check_answer(uint32_t layer, uint32_t expert, uint32_t row, const vector answer) {
    vector(*matrices)[WIDTH] = weights[layer][expert];
    vector inner;
    for (size_t i = 0; i < WIDTH; i++) {
        double gate = dot(matrices[0][i], rows[row]);
        inner[i] = (float)(gate / (1 + exp(-gate)) * dot(matrices[2][i], rows[row]));
    }
    __typeof__(&first_answers[0][0][0]) first = &first_answers[layer][expert][row];
    for (size_t i = 0; i < WIDTH; i++) {
        SIM_CHECK(fabs(answer[i] - dot(matrices[1][i], inner)) < TOLERANCE,
                  "layer %u expert %u gave a wrong answer", layer, expert);
        SIM_CHECK(!first->given || first->values[i] == answer[i],
                  "layer %u expert %u gave other bits than before", layer, expert);
        first->values[i] = answer[i];
    }
    first->given = true;
}

static bool run_layer(mu_model *model) {
    uint32_t pair_rows[MAX_PAIRS];
    uint32_t pair_experts[MAX_PAIRS];
    vector output[MAX_PAIRS];
    mu_exec exec = {.size = sizeof exec,
                    .layer = sim_pick(LAYERS),
                    .dtype = MU_F32,
                    .rows = rows,
                    .row_count = ROWS,
                    .pair_rows = pair_rows,
                    .pair_experts = pair_experts,
                    .output = output,
                    .timeout_ms = EXEC_TIMEOUT / MU_MILLISECOND};
    exec.pair_count = 1 + sim_pick(MAX_PAIRS);
    for (size_t i = 0; i < exec.pair_count; i++) {
        pair_rows[i] = sim_pick(ROWS);
        pair_experts[i] = sim_pick(EXPERTS);
    }
    if (!SIM_CALL(mu_model_exec(model, &exec), EXEC_TIMEOUT + SIM_MARGIN, SIM_UNREACHED))
        return false;
    for (size_t i = 0; i < exec.pair_count; i++)
        check_answer(exec.layer, pair_experts[i], pair_rows[i], output[i]);
    return true;
}

/* NULL if there are too few workers just now, no coordinator, or no source within their reach; or
 * if an unload that was held up has overtaken it. */
static mu_model *load(mu_cluster *cluster, mu_model_options options) {
    mu_model *model = NULL;
    options.size = sizeof options;
    SIM_CALL(mu_model_load(cluster, MODEL, &options, &model), LONG_CALL,
             SIM_UNREACHED | SIM_CODE(MU_FAILED_PRECONDITION) | SIM_CODE(MU_NOT_FOUND) |
                 SIM_CODE(MU_ABORTED));
    return model;
}

static void use_model(sim_node *node) {
    mu_cluster *cluster = sim_connect_admin(node);
    mu_model *model = NULL;
    for (; !node->stopping; sim_sleep(sim_span(0, MU_SECOND / 2))) {
        if (!model)
            model = load(cluster, (mu_model_options){.through_coordinator = node->index % 2,
                                                     .name = MODEL,
                                                     .replicas = replicas});
        loaded |= model != NULL;
        bool answered = model && run_layer(model);
        calm_answers[node->index] = answered && sim_is_calm() ? calm_answers[node->index] + 1 : 0;
    }
    mu_model_close(model);
    mu_cluster_close(cluster);
}

static void drain_or_resume(mu_cluster *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    if (!SIM_ASK(cluster, status, &MU_PB(status_request), &status, 0) || status->n_workers == 0)
        return;
    const mu_pb_worker_info *worker = status->workers[sim_pick(status->n_workers)];
    MU_SCOPED(mu_pb_drop) mu_pb_pause_worker_reply *reply = NULL;
    if (worker->state == MU_PB_WORKER_STATE_DRAINING)
        SIM_ASK(cluster, pause_worker,
                &MU_PB(pause_worker_request, .id = worker->id, .resume = true), &reply, 0);
    else if (!sim_is_calm() && sim_one_in(3))
        SIM_CALL(mu_worker_drain(cluster, worker->id), LONG_CALL,
                 SIM_UNREACHED | SIM_CODE(MU_FAILED_PRECONDITION) | SIM_CODE(MU_ABORTED) |
                     SIM_CODE(MU_NOT_FOUND));
}

static void operate(sim_node *node) {
    mu_cluster *cluster = sim_connect_admin(node);
    for (; !node->stopping; sim_sleep(sim_span(0, 2 * MU_SECOND))) {
        if (sim_is_calm() || sim_one_in(2))
            drain_or_resume(cluster);
        else if (sim_one_in(2))
            mu_model_close(load(cluster, (mu_model_options){.name = OTHER_MODEL}));
        else
            SIM_CALL(mu_model_unload(cluster, OTHER_MODEL), SIM_SHORT_CALL,
                     SIM_UNREACHED | SIM_CODE(MU_NOT_FOUND));
    }
    mu_cluster_close(cluster);
}

/* Chance alone seldom makes a load end after the worker has told the next coordinator what it
 * holds. It takes a slow last read, which nothing can call off, and a crash meanwhile of both the
 * coordinator and the operator, who would ask again. */
STAND_IN(void, mu_holding_add, mu_holding *holding, mu_shelved_expert *experts, size_t count,
         bool managed) {
    if (!sim_is_calm() && mu_text_equal(mu_holding_name(holding), OTHER_MODEL) &&
        sim_one_in(LATE_LOAD_ODDS)) {
        sim_node_kill(sim_coordinator_node(), false, sim_span(0, MU_SECOND));
        sim_node_kill(operator_node, false, sim_span(0, LONGEST_STALL));
        sim_sleep(sim_span(0, LONGEST_STALL));
    }
    REAL(mu_holding_add)(holding, experts, count, managed);
}

static void begin(void) {
    replicas = 1 + sim_pick(2);
    for (unsigned i = 0; i < CLIENTS; i++)
        clients[i] = sim_node_add("host", i, use_model);
    operator_node = sim_node_add("operator", 0, operate);
}

static void check_main(const mu_coordinator *coordinator) {
    const mu_placed *placed = mu_registry_named(coordinator->experts.registry, MODEL);
    SIM_CHECK(placed || !loaded, "the model was acknowledged, and has not been kept");
    for (size_t i = 0; placed && i < placed->ledger.stake_count; i++) {
        const mu_stake *stake = placed->ledger.stakes[i];
        const mu_roster_entry *worker =
            mu_roster_find(coordinator->experts.roster, stake->worker_id);
        SIM_CHECK(stake->attendance != MU_SERVING || (worker && worker->presence.serving),
                  "%s has gone, and its experts are still counted on", stake->worker_id);
    }
}

static bool holds_its_share(const mu_registry *registry, const mu_roster_entry *worker) {
    uint64_t planned = 0;
    MU_LIST_EACH (at, &registry->models) {
        const mu_ledger *ledger = &MU_OWNER(at, mu_placed, link)->ledger;
        const mu_stake *stake = mu_ledger_find(ledger, worker->id);
        if (ledger->degraded || (stake && stake->sums.awaited + stake->sums.unwanted > 0))
            return false;
        planned += stake ? stake->sums.wanted_bytes : 0;
    }
    return !worker->presence.serving ||
           (worker->heartbeat && worker->heartbeat->usage->expert_bytes == planned);
}

static bool has_settled(void) {
    const mu_coordinator *coordinator = sim_coordinator();
    if (!coordinator || !loaded)
        return false;
    MU_LIST_EACH (at, &coordinator->experts.roster->entries)
        if (!holds_its_share(coordinator->experts.registry, MU_OWNER(at, mu_roster_entry, link)))
            return false;
    return true;
}

static bool all_are_answered(void) {
    for (size_t i = 0; i < CLIENTS; i++)
        if (calm_answers[i] < EXPERTS)
            return false;
    return true;
}

static void end(void) {
    sim_await(has_settled, "every worker holds its share, and no more");
    sim_await(all_are_answered, "every host is answered");
    for (size_t i = 0; i < CLIENTS; i++)
        sim_node_retire(clients[i]);
    sim_node_retire(operator_node);
}

static void check_rest(void) {
    SIM_CHECK(has_settled(),
              "the cluster is at rest, and some worker does not hold just its share");
}

const sim_scenario sim_experts = {
    "experts",      .least_workers = 2,       .most_workers = 4, .prepare = prepare,
    .begin = begin, .check_main = check_main, .end = end,        .check_rest = check_rest};
