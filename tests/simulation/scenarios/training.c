/* Trainers finish a run. Each push is 1 at a place of its own and 0 elsewhere, and the rate is 1,
 * so the weights tell which pushes have counted, and how often. */
#include <math.h>

#include <muster/trainer.h>

#include "coordinator/training/run.h"
#include "scenario.h"
#include "services.h"

#define RUN "run"
#define TRAINER_TIMEOUT (30 * MU_SECOND)
#define TOLERANCE 1e-4F

enum {
    MAX_TRAINERS = 3,
    MAX_PUSHES = 512,
    STEPS = 40
};

typedef enum fate {
    UNKNOWN,
    COUNTED,
    REFUSED
} fate;

static struct {
    fate told;
    unsigned starts; /* the coordinator's, when it was made */
} pushes[MAX_PUSHES];

static size_t push_count;
static mu_run_settings settings;
static sim_node *nodes[MAX_TRAINERS + 1];
static size_t node_count;
static bool created, finished;
static uint64_t kept_step; /* the run may never be found before it */

static void check_weights(const float *weights, const mu_assignment *assignment) {
    /* A full step moves each of its pushes' places by just this. */
    float share = settings.pushes_per_step ? 1 / (float)settings.pushes_per_step : 0;
    float sum = 0;
    for (size_t i = 0; i < MAX_PUSHES; i++) {
        sum -= weights[i];
        SIM_CHECK(weights[i] == 0 || (share > 0 ? weights[i] == -share : weights[i] >= -1),
                  "push %zu has moved its weight by %g", i, weights[i]);
        if (!assignment->finished || pushes[i].starts != sim_coordinator_node()->starts)
            continue;
        SIM_CHECK(pushes[i].told != COUNTED || weights[i] != 0, "push %zu has been lost", i);
        SIM_CHECK(pushes[i].told != REFUSED || weights[i] == 0, "push %zu was refused, and counted",
                  i);
    }
    SIM_CHECK(fabsf(sum - (float)assignment->step) < TOLERANCE,
              "the weights of step %u have had %g steps", (unsigned)assignment->step, sum);
}

static bool push(mu_trainer *trainer, unsigned starts, unsigned failures) {
    SIM_CHECK(push_count < MAX_PUSHES, "too many pushes have been made");
    size_t number = push_count++;
    float gradient[MAX_PUSHES] = {0};
    gradient[number] = 1;
    bool counted = false;
    mu_trainer_report report = {.size = sizeof report, .samples = 1};
    pushes[number].starts = starts;
    if (!SIM_CALL(mu_trainer_push(trainer, (const void *[]){gradient}, &report, &counted),
                  TRAINER_TIMEOUT + SIM_MARGIN, failures))
        return false;
    pushes[number].told = counted ? COUNTED : REFUSED;
    return true;
}

static bool take_turn(mu_trainer *trainer, const float *weights, unsigned failures) {
    unsigned starts = sim_coordinator_node()->starts;
    mu_assignment assignment = {.size = sizeof assignment};
    if (!SIM_CALL(mu_trainer_pull(trainer, &assignment), 2 * TRAINER_TIMEOUT, failures))
        return false;
    check_weights(weights, &assignment);
    finished |= assignment.finished;
    sim_sleep(sim_span(MU_SECOND / 5, MU_SECOND));
    return !assignment.finished && push(trainer, starts, failures);
}

static void train(sim_node *node) {
    static bool has_tried[MAX_TRAINERS];
    mu_cluster *cluster = sim_connect_admin(node);
    mu_trainer_options options = {
        .size = sizeof options, .name = node->name, .timeout = mu_seconds(TRAINER_TIMEOUT)};
    for (; !node->stopping; sim_sleep(MU_SECOND)) {
        float weights[MAX_PUSHES] = {0};
        mu_tensor tensor = {"w", MU_F32, 1, (uint64_t[]){MAX_PUSHES}, .data = weights};
        mu_trainer *trainer = NULL;
        unsigned absence = created ? 0 : SIM_CODE(MU_NOT_FOUND);
        /* A late join of its predecessor's cannot be told from a successor's. */
        unsigned failures =
            SIM_UNREACHED | (has_tried[node->index] ? SIM_CODE(MU_FAILED_PRECONDITION) : 0);
        has_tried[node->index] = true;
        bool going = SIM_CALL(mu_trainer_open(cluster, RUN, &options, &tensor, 1, &trainer),
                              TRAINER_TIMEOUT + SIM_MARGIN, failures | absence);
        while (going && !node->stopping)
            going = take_turn(trainer, weights, failures);
        mu_trainer_close(trainer);
    }
    mu_cluster_close(cluster);
}

static void create_run(mu_cluster *cluster) {
    mu_pb_run_settings message = mu_settings_to_message(&settings);
    MU_SCOPED(mu_pb_drop) mu_pb_run *run = NULL;
    created = SIM_ASK(cluster, create_run, &MU_PB(create_run_request, .settings = &message), &run,
                      SIM_CODE(MU_ALREADY_EXISTS));
}

/* False if it has no answer. */
static bool read_step(mu_cluster *cluster, uint64_t *out) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_runs_reply *reply = NULL;
    if (!SIM_ASK(cluster, list_runs, &MU_PB(list_runs_request), &reply, 0))
        return false;
    SIM_CHECK(reply->n_runs == 1 || !created, "the run was acknowledged, and has not been kept");
    *out = reply->n_runs ? reply->runs[0]->step : 0;
    return true;
}

static void save_run(mu_cluster *cluster) {
    unsigned starts = sim_coordinator_node()->starts;
    uint64_t step = 0;
    MU_SCOPED(mu_pb_drop) mu_pb_run *run = NULL;
    if (read_step(cluster, &step) && step > 0 &&
        SIM_ASK(cluster, control_run,
                &MU_PB(control_run_request, .name = RUN, .action = MU_PB_RUN_ACTION_CHECKPOINT),
                &run, SIM_CODE(MU_FAILED_PRECONDITION)) &&
        starts == sim_coordinator_node()->starts)
        kept_step = MU_MAX(kept_step, step);
}

static void administer(sim_node *node) {
    mu_cluster *cluster = sim_connect_admin(node);
    for (; !node->stopping; sim_sleep(sim_span(MU_SECOND, 8 * MU_SECOND))) {
        if (!created)
            create_run(cluster);
        save_run(cluster);
    }
    mu_cluster_close(cluster);
}

static void begin(void) {
    uint32_t trainers = 1 + sim_pick(MAX_TRAINERS);
    settings.size = sizeof settings;
    mu_run_default_settings(&settings, MU_SGD);
    settings.name = RUN;
    settings.total_steps = STEPS;
    settings.min_workers = 1 + sim_pick(trainers);
    settings.learning_rate = settings.lr_min = 1;
    settings.momentum = settings.weight_decay = settings.clip_norm = 0;
    settings.heartbeat_timeout = settings.round_timeout = mu_seconds(SIM_HEARTBEAT_TIMEOUT);
    settings.checkpoint_every = 8 * (uint64_t)sim_pick(3);
    settings.asynchronous = sim_one_in(2);
    if (settings.asynchronous || sim_one_in(2))
        settings.quorum = settings.pushes_per_step = 1 + sim_pick(MU_MIN(trainers, 2));
    for (; node_count < trainers; node_count++)
        nodes[node_count] = sim_node_add("trainer", (unsigned)node_count, train);
    nodes[node_count++] = sim_node_add("admin", 0, administer);
}

/* Only a crash may undo steps, and never those of a checkpoint that was acknowledged. */
static void check_bulk(const mu_coordinator *coordinator) {
    static uint64_t latest_step;
    static unsigned crashes;
    if (crashes != sim_coordinator_node()->crashes)
        latest_step = kept_step;
    crashes = sim_coordinator_node()->crashes;
    MU_LIST_EACH (at, &coordinator->runs->all) {
        const mu_run *run = MU_OWNER(at, mu_run, link);
        const mu_course *course = &run->course;
        SIM_CHECK(course->step == 0 || *run->keeper.last.text,
                  "the run has made a step, and a crash would lose its first weights");
        SIM_CHECK(course->step >= latest_step, "the run has gone back from step %u to %u",
                  (unsigned)latest_step, (unsigned)course->step);
        latest_step = course->step;
    }
}

static bool has_finished(void) {
    return finished;
}

static void end(void) {
    sim_await(has_finished, "the run has finished");
    kept_step = STEPS;
    sim_node_kill(sim_coordinator_node(), false, 0);
    sim_await(sim_workers_are_serving, "the coordinator is back after a last crash");
    for (size_t i = 0; i < node_count; i++)
        sim_node_retire(nodes[i]);
}

const sim_scenario sim_training = {"training", .begin = begin, .check_bulk = check_bulk,
                                   .end = end};
