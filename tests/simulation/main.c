/* Plays seeds: each runs a real coordinator, workers and clients in a simulated world, under faults
 * that the seed chooses. docs/testing.md explains it. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "faults.h"
#include "scenario.h"
#include "world/grpc.h"
#include "world/keys.h"

/* One seed in so many is played twice, and must go the same way. It is prime, to meet every
 * scenario. */
enum {
    REPLAYED = 47
};

static const sim_scenario *const scenarios[] = {&sim_membership, &sim_experts, &sim_collectives,
                                                &sim_training, &sim_groups};

static mu_path common_folder, model_dir;
static const sim_scenario *scenario;

static void check_step(const grpc_completion_queue *queue) {
    const mu_coordinator *coordinator = sim_coordinator();
    if (!coordinator)
        return;
    if (scenario->check_main && queue == mu_engine_queue(coordinator->members.engine))
        scenario->check_main(coordinator);
    if (scenario->check_bulk && queue == mu_engine_queue(coordinator->jobs.host.driver.engine))
        scenario->check_bulk(coordinator);
}

static void *direct(void *folder) {
    sim_nodes_open(folder);
    sim_watch_queues(check_step);
    sim_cluster_start(model_dir.text,
                      scenario->least_workers +
                          sim_pick(scenario->most_workers - scenario->least_workers + 1));
    scenario->begin();
    sim_inflict_faults();
    sim_await(sim_workers_are_serving, "every worker serves");
    scenario->end();
    sim_await_rest();
    if (scenario->check_rest)
        scenario->check_rest();
    sim_cluster_stop();
    return NULL;
}

/* `digest` is in memory that forks share. */
static bool play(uint64_t seed, bool verbose, uint64_t *digest) {
    mu_path folder;
    SIM_MUST(mu_path_format(&folder, "%s/seed", common_folder.text));
    SIM_MUST(mu_folder_create(folder.text));
    pid_t child = fork();
    if (child == 0) {
        *digest = sim_run(seed, verbose, direct, folder.text);
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    SIM_CHECK(child > 0 && waitpid(child, &status, 0) == child, "cannot fork");
    SIM_MUST(mu_folder_remove(folder.text));
    if (WIFSIGNALED(status))
        fprintf(stderr, "it has crashed, with SIG%s\n", sigabbrev_np(WTERMSIG(status)));
    return status == 0;
}

static bool holds(uint64_t seed, bool verbose, uint64_t *digest) {
    scenario = scenarios[seed % MU_COUNT(scenarios)];
    bool held = play(seed, verbose, digest);
    if (held && seed % REPLAYED == 0) {
        uint64_t first = *digest;
        if (!(held = play(seed, false, digest) && *digest == first))
            fprintf(stderr, "it went another way when it was played again\n");
    }
    if (!held)
        fprintf(stderr, "FAILED, in %s. To see why: %s --first %" PRIu64 " --seeds 1 --trace\n",
                scenario->name, program_invocation_name, seed);
    return held;
}

static void prepare(const char *parent) {
    SIM_MUST(mu_path_format(&common_folder, "%s/muster-simulation-XXXXXX", parent));
    SIM_CHECK(mkdtemp(common_folder.text), "cannot make a folder in %s", parent);
    SIM_MUST(mu_path_format(&model_dir, "%s/models", common_folder.text));
    SIM_MUST(mu_folder_create(model_dir.text));
    clearenv();
    setenv("MUSTER_SHARED_MEMORY", "0", true);
    sim_keys_prepare(common_folder.text);
    for (size_t i = 0; i < MU_COUNT(scenarios); i++)
        if (scenarios[i]->prepare)
            scenarios[i]->prepare(model_dir.text);
}

int main(int argc, char **argv) {
    uint64_t first = 0;
    uint64_t count = 1000;
    bool trace = false;
    const char *folder = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    const mu_option options[] = {
        MU_OPTION("first", MU_OPTION_COUNT, &first, "SEED", "Default: 0."),
        MU_OPTION("seeds", MU_OPTION_COUNT, &count, "N", "Default: 1000."),
        MU_SWITCH_OPTION("trace", &trace, "Print the faults, and every process's log."),
        MU_TEXT_OPTION("folder", &folder, "DIR", "Where to keep the daemons' state meanwhile."),
    };
    mu_command_line line = {.name = "test-simulation",
                            .summary = "Runs a cluster under faults, once for each seed.",
                            .options = options,
                            .option_count = MU_COUNT(options)};
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    uint64_t *digest =
        mmap(NULL, sizeof *digest, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    SIM_CHECK(digest != MAP_FAILED, "cannot share memory");
    prepare(folder);
    uint64_t failures = 0;
    for (uint64_t seed = first; seed < first + count; seed++)
        failures += !holds(seed, trace, digest);
    SIM_MUST(mu_folder_remove(common_folder.text));
    printf("%" PRIu64 " of %" PRIu64 " seeds failed\n", failures, count);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
