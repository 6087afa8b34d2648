/* Ranks make runs of calls, and begin afresh after a failure. Every result has the bits of a sum in
 * rank order of that run's inputs, each counted once, and all memory is given back. */
#include <string.h>

#include <muster/collective.h>

#include "faults.h"
#include "scenario.h"
#include "support/testing.h"

#define JOB "job"

/* The server's timeout, and the communicator's own on top, for each of a call's parts. */
#define CALL_TIME (4 * (2 * JOB_TIMEOUT_S + 5) * MU_SECOND)

enum {
    MAX_RANKS = 4,
    JOB_TIMEOUT_S = 6,
    CALLS = 6,
    MAX_VALUES = 2500
};

static mu_job_settings settings;
static sim_node *ranks[MAX_RANKS];
static unsigned calm_runs;

/* What every rank of a run knows, and from which it can work out all of the others' inputs. */
typedef struct run {
    mu_communicator *communicator;
    uint32_t rank;
    uint64_t secrets[MAX_RANKS];
} run;

static bool any_daemon_has_restarted(void) {
    for (size_t i = 0; sim_node_at(i) != ranks[0]; i++)
        if (sim_node_at(i)->starts > 1)
            return true;
    return false;
}

static bool went_well(mu_status status, const char *what) {
    unsigned allowed = SIM_UNREACHED | SIM_CODE(MU_ABORTED);
    return sim_succeeded(status,
                         allowed | (any_daemon_has_restarted() ? SIM_CODE(MU_DATA_LOSS) : 0), what);
}

static void fill(float *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        uint64_t dice = test_random(&seed);
        values[i] = (float)(dice % 1000) / (float)(1 + dice / 1000 % 1000);
    }
}

static size_t count_of(const run *self, const mu_collective *call, uint32_t rank) {
    return call->method == MU_ALLGATHERV ? (call->count + self->secrets[rank]) % MAX_VALUES
                                         : call->count;
}

static size_t expect(const run *self, const mu_collective *call, uint64_t number, float *out) {
    size_t filled = 0;
    for (uint32_t rank = 0; rank < settings.world_size && call->method != MU_BARRIER; rank++) {
        float input[MAX_VALUES];
        size_t count = count_of(self, call, rank);
        fill(input, count, self->secrets[rank] + number);
        for (size_t i = 0; i < count; i++) {
            if (call->method == MU_ALLREDUCE && rank > 0)
                out[i] += input[i];
            else if (call->method != MU_BROADCAST || rank == call->root)
                out[filled++] = input[i];
        }
    }
    return filled;
}

static mu_status perform(const run *self, const mu_collective *call) {
    SIM_WITHIN(CALL_TIME, "for a collective");
    uint64_t number = 0;
    MU_TRY(mu_collective_start(self->communicator, call, &number));
    return mu_collective_wait(self->communicator, number);
}

static bool make_call(const run *self, uint64_t number) {
    uint64_t dice = test_random(&(uint64_t){self->secrets[0] + number});
    const mu_collective plan = {.size = sizeof plan,
                                .method = 1 + dice % MU_BARRIER,
                                .dtype = MU_F32,
                                .count = dice / 8 % MAX_VALUES,
                                .root = (uint32_t)(dice >> 32) % settings.world_size};
    float values[MAX_RANKS * MAX_VALUES];
    MU_SCOPED(mu_free_drop) void *gathered = NULL;
    mu_collective call = plan;
    call.count = count_of(self, &plan, self->rank);
    /* In place, which a resend must survive. */
    float *own = values + (call.method == MU_ALLGATHER ? self->rank * call.count : 0);
    fill(own, call.count, self->secrets[self->rank] + number);
    call.input = own;
    call.output = values;
    call.gathered = &gathered;
    if (!went_well(perform(self, &call), "a collective"))
        return false;
    float expected[MAX_RANKS * MAX_VALUES];
    size_t bytes = expect(self, &plan, number, expected) * sizeof *expected;
    SIM_CHECK(memcmp(gathered ? gathered : values, (void *)expected, bytes) == 0,
              "call %u, of method %d, has a wrong result", (unsigned)number, call.method);
    return true;
}

static bool make_run(run *self) {
    uint64_t secret = sim_random() >> 1;
    mu_collective first = {sizeof first, MU_ALLGATHER, MU_U64, 1, &secret, .output = self->secrets};
    if (!went_well(perform(self, &first), "a first call"))
        return false;
    SIM_CHECK(self->secrets[self->rank] == secret, "the first result is another run's");
    for (uint64_t number = 1; number < CALLS; number++) {
        sim_sleep(sim_span(0, MU_SECOND / 2));
        if (!make_call(self, number))
            return false;
    }
    return true;
}

static void take_part(sim_node *node) {
    static bool created;
    mu_cluster *cluster = sim_connect_admin(node);
    for (; !node->stopping; sim_sleep(sim_span(0, MU_SECOND))) {
        if (!created && SIM_CALL(mu_cluster_create_job(cluster, JOB, &settings), SIM_SHORT_CALL,
                                 SIM_UNREACHED | SIM_CODE(MU_ALREADY_EXISTS)))
            created = true;
        run self = {.rank = node->index};
        unsigned absence = created ? 0 : SIM_CODE(MU_NOT_FOUND);
        if (SIM_CALL(mu_communicator_open(cluster, JOB, self.rank, &self.communicator),
                     SIM_SHORT_CALL, SIM_UNREACHED | absence) &&
            make_run(&self))
            calm_runs += sim_is_calm();
        SIM_WITHIN(SIM_MARGIN, "to close its communicator");
        mu_communicator_close(self.communicator);
    }
    mu_cluster_close(cluster);
}

static void begin(void) {
    settings = (mu_job_settings){sizeof settings, .timeout_seconds = JOB_TIMEOUT_S};
    settings.world_size = 1 + sim_pick(MAX_RANKS);
    settings.spread = sim_one_in(2);
    for (unsigned i = 0; i < settings.world_size; i++)
        ranks[i] = sim_node_add("rank", i, take_part);
}

static void check_bulk(const mu_coordinator *coordinator) {
    const mu_budget *budget = &coordinator->jobs.host.budget;
    SIM_CHECK(budget->used <= budget->limit, "jobs hold %zu bytes of %zu", budget->used,
              budget->limit);
}

static bool a_run_has_ended_well(void) {
    return calm_runs >= settings.world_size;
}

static bool memory_is_given_back(void) {
    return sim_coordinator() && sim_coordinator()->jobs.host.budget.used == 0;
}

static void end(void) {
    sim_await(a_run_has_ended_well, "a run has ended well");
    for (unsigned i = 0; i < settings.world_size; i++)
        sim_node_retire(ranks[i]);
    sim_await(memory_is_given_back, "all memory is given back");
}

const sim_scenario sim_collectives = {"collectives",  .least_workers = 0,       .most_workers = 2,
                                      .begin = begin, .check_bulk = check_bulk, .end = end};
