#include "cluster.h"

#include "base/backoff.h"
#include "base/file.h"
#include "base/text.h"
#include "worker/worker.h"
#include "world/grpc.h"
#include "world/network.h"

#define STOPPING_TIME (25 * MU_SECOND)

/* Longer than it takes either side to give a session up, and the worker to dial again. */
#define RESTING_TIME (SIM_HEARTBEAT_TIMEOUT + MU_BACKOFF_LONGEST + SIM_MARGIN)

enum {
    DRAIN_TIMEOUT_S = 15
};

static struct {
    const char *model_dir;
    sim_node *node, *workers[SIM_MAX_WORKERS];
    unsigned worker_count;
    char *join_token;
    mu_coordinator *coordinator;
    const sim_process *serving; /* the process that has that one */
} cluster;

sim_node *sim_coordinator_node(void) {
    return cluster.node;
}

const mu_coordinator *sim_coordinator(void) {
    return cluster.serving && !cluster.serving->dead ? cluster.coordinator : NULL;
}

static void run_coordinator(sim_node *node) {
    mu_address_text address = sim_address_of(node->host, MU_COORDINATOR_PORT);
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = address.text;
    config.state_dir = node->folder.text;
    config.model_dirs = &cluster.model_dir;
    config.model_dir_count = 1;
    config.heartbeat_timeout = mu_seconds(SIM_HEARTBEAT_TIMEOUT);
    config.collective_memory = SIM_COLLECTIVE_MEMORY;
    mu_coordinator *coordinator = NULL;
    SIM_MUST(mu_coordinator_create(&config, &coordinator));
    if (!cluster.join_token)
        SIM_MUST(mu_coordinator_invite_first_worker(coordinator, &cluster.join_token));
    SIM_MUST(mu_coordinator_start(coordinator));
    cluster.coordinator = coordinator;
    cluster.serving = node->process;
    sim_node_await_signal(node);
    cluster.serving = NULL;
    SIM_WITHIN(STOPPING_TIME, "until it has stopped");
    mu_coordinator_destroy(coordinator);
}

typedef struct working {
    sim_node *node;
    mu_worker *worker;
    mu_status outcome;
} working;

static void *work(void *context) {
    working *self = context;
    self->outcome = mu_worker_run(self->worker);
    sim_node_signal(self->node);
    return NULL;
}

static void run_worker(sim_node *node) {
    char cpus[16] = "";
    mu_text_append(cpus, sizeof cpus, "CPU=%d", SIM_WORKER_CPUS);
    mu_address_text address = sim_address_of(node->host, MU_WORKER_PORT);
    mu_worker_options options = {
        .state_dir = node->folder.text,
        .join = mu_credentials_exist(node->folder.text) ? NULL : cluster.join_token,
        .listen = address.text,
        .host_name = node->name,
        .drain_timeout = DRAIN_TIMEOUT_S,
        .model_dirs = {(char *[]){(char *)cluster.model_dir}, .count = node->index % 2 == 0},
        .collective_memory = SIM_COLLECTIVE_MEMORY,
        .speed = (node->index % 3 + 1) * MU_GIB,
        .cache_size = MU_MIB,
        .run = {.allowed = true, .resources = {(char *[]){cpus}, .count = 1}},
    };
    working self = {.node = node};
    SIM_MUST(mu_worker_create(&options, &self.worker));
    sim_thread *thread = sim_thread_start(node->process, work, &self);
    sim_node_await_signal(node);
    SIM_WITHIN(STOPPING_TIME, "until it has stopped");
    mu_worker_stop(self.worker, node->retired);
    sim_thread_join(thread);
    mu_worker_destroy(self.worker);
    /* One that was removed comes back as a new member. */
    if (!sim_succeeded(self.outcome, SIM_CODE(MU_UNAUTHENTICATED), "mu_worker_run"))
        SIM_MUST(mu_folder_remove(node->folder.text));
}

static bool has_token(void) {
    return cluster.join_token;
}

void sim_cluster_start(const char *model_dir, unsigned workers) {
    cluster.model_dir = model_dir;
    cluster.node = sim_node_add("coordinator", 0, run_coordinator);
    sim_await(has_token, "the coordinator has made a token");
    for (; cluster.worker_count < workers; cluster.worker_count++)
        cluster.workers[cluster.worker_count] =
            sim_node_add("worker", cluster.worker_count, run_worker);
}

void sim_cluster_stop(void) {
    for (unsigned i = 0; i < cluster.worker_count; i++)
        sim_node_retire(cluster.workers[i]);
    sim_node_retire(cluster.node);
}

bool sim_workers_are_serving(void) {
    const mu_coordinator *coordinator = sim_coordinator();
    return coordinator &&
           mu_roster_count_serving(coordinator->members.roster) == cluster.worker_count;
}

void sim_await_rest(void) {
    mu_time deadline = sim_now() + SIM_RECOVERY;
    sim_call_note last = sim_last_call();
    do {
        SIM_CHECK(last.when < deadline, "the cluster never comes to rest: %s still calls %s",
                  last.caller->name, grpc_slice_to_c_string(last.path));
        sim_sleep(MU_MAX(last.when + RESTING_TIME - sim_now(), 0));
        sim_await(sim_workers_are_serving, "every worker still serves");
        last = sim_last_call();
    } while (sim_now() < last.when + RESTING_TIME);
    sim_trace("sees that the cluster is at rest");
}

mu_cluster *sim_connect_admin(const sim_node *node) {
    mu_path folder;
    SIM_MUST(mu_path_format(&folder, "%s/" MU_ADMIN_FOLDER, cluster.node->folder.text));
    mu_connect_options options = {.size = sizeof options, .credentials = folder.text};
    mu_cluster *connected = NULL;
    while (!node->stopping &&
           !SIM_CALL(mu_connect(&options, &connected), SIM_SHORT_CALL, SIM_UNREACHED))
        sim_sleep(MU_SECOND);
    return connected;
}
