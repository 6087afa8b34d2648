/* Programs that run on a host each, and are started again whenever they end. */
#ifndef SIM_NODES_H
#define SIM_NODES_H

#include "base/path.h"
#include "world/kernel.h"

typedef struct sim_node {
    char name[24];
    unsigned index; /* among those of its kind */
    unsigned host;
    mu_path folder;
    void (*main)(struct sim_node *node);

    sim_process *process; /* NULL while it is down */
    unsigned starts, crashes;
    bool stopping; /* it has been sent SIGTERM */
    bool retired;  /* it is not started again */
    sim_alarm restart;
} sim_node;

/* Their folders go in this one. */
void sim_nodes_open(const char *folder);

sim_node *sim_node_add(const char *kind, unsigned index, void (*main)(sim_node *node));
size_t sim_node_count(void);
sim_node *sim_node_at(size_t index);

/* From any other process. Each does nothing to a node that is down. */
void sim_node_kill(sim_node *node, bool power_loss, mu_time outage);
void sim_node_freeze(sim_node *node, mu_time span);
void sim_node_signal(sim_node *node);

/* For a node's own threads. */
void sim_node_await_signal(const sim_node *node);

/* Signals it, and waits until it has ended for good. */
void sim_node_retire(sim_node *node);

#endif
