#include "nodes.h"

#include "base/text.h"
#include "world/network.h"

#define RESTART_PAUSE MU_SECOND

static const char *parent_folder;
static sim_node nodes[SIM_MAX_HOSTS - 1];
static size_t node_count;

void sim_nodes_open(const char *folder) {
    parent_folder = folder;
}

static void go_down(sim_node *node, bool silently, mu_time outage) {
    node->process->dead = true;
    sim_close_all(MU_TAKE(node->process), silently);
    sim_alarm_set(&node->restart, sim_now() + outage);
    sim_wake(&node->process);
}

static void *run_node(void *context) {
    sim_node *node = context;
    sim_trace("starts");
    node->main(node);
    sim_trace("exits");
    go_down(node, false, sim_span(0, RESTART_PAUSE));
    return NULL;
}

static void start(sim_alarm *alarm) {
    sim_node *node = MU_OWNER(alarm, sim_node, restart);
    if (node->retired)
        return;
    node->process = SIM_NEW(sim_process);
    *node->process = (sim_process){node->name, .host = node->host};
    node->starts++;
    node->stopping = false;
    sim_thread_start(node->process, run_node, node);
}

sim_node *sim_node_add(const char *kind, unsigned index, void (*main)(sim_node *node)) {
    SIM_CHECK(node_count < MU_COUNT(nodes), "there is no host for another %s", kind);
    sim_node *node = &nodes[node_count++];
    *node = (sim_node){
        .index = index, .host = (unsigned)node_count, .main = main, .restart.ring = start};
    mu_text_append(node->name, sizeof node->name, "%s%u", kind, index);
    SIM_MUST(mu_path_format(&node->folder, "%s/%s", parent_folder, node->name));
    sim_alarm_set(&node->restart, sim_now() + sim_span(0, RESTART_PAUSE));
    return node;
}

size_t sim_node_count(void) {
    return node_count;
}

sim_node *sim_node_at(size_t index) {
    return &nodes[index];
}

void sim_node_kill(sim_node *node, bool power_loss, mu_time outage) {
    if (!node->process)
        return;
    sim_trace("%s %s", power_loss ? "powers off" : "kills", node->name);
    node->crashes++;
    go_down(node, power_loss, outage);
}

void sim_node_freeze(sim_node *node, mu_time span) {
    if (!node->process)
        return;
    sim_trace("freezes %s for %.1f s", node->name, mu_seconds(span));
    node->process->frozen_until = MU_MAX(node->process->frozen_until, sim_now() + span);
}

void sim_node_signal(sim_node *node) {
    if (!node->process)
        return;
    sim_trace("tells %s to stop", node->name);
    node->stopping = true;
    sim_wake(&node->stopping);
}

void sim_node_await_signal(const sim_node *node) {
    while (!node->stopping)
        sim_wait(&node->stopping, MU_NEVER);
}

void sim_node_retire(sim_node *node) {
    node->retired = true;
    sim_node_signal(node);
    while (node->process)
        sim_wait(&node->process, MU_NEVER);
}
