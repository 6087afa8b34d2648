#include "faults.h"

#include "nodes.h"
#include "world/network.h"

#define SHORTEST_STORM (5 * MU_SECOND)
#define LONGEST_STORM (25 * MU_SECOND)

static bool calm;

bool sim_is_calm(void) {
    return calm;
}

static void kill_node(sim_node *node, mu_time span) {
    sim_node_kill(node, false, span);
}

static void power_off(sim_node *node, mu_time span) {
    sim_node_kill(node, true, span);
}

static void stop(sim_node *node, mu_time span) {
    sim_node_signal(node);
}

static void partition(sim_node *node, mu_time span) {
    unsigned side = 1U << node->host | (sim_one_in(2) ? (unsigned)sim_random() : 0);
    sim_trace("cuts the hosts %#x off for %.1f s", side % (2U << sim_node_count()),
              mu_seconds(span));
    sim_partition(side, sim_now() + span);
}

static void (*const faults[])(sim_node *node, mu_time span) = {kill_node, power_off, stop,
                                                               sim_node_freeze, partition};

/* Some outlast a heartbeat's timeout, and a few a connection's. */
static mu_time choose_span(void) {
    if (sim_one_in(30))
        return sim_span(0, SIM_KEEPALIVE * 5 / 4);
    return sim_span(0, sim_one_in(3) ? 12 * MU_SECOND : MU_SECOND);
}

/* Each seed leaves out some kinds of fault, or the others would seldom get far. */
void sim_inflict_faults(void) {
    static const uint32_t break_odds[] = {0, 1000, 200, 40};
    static const mu_time delays[] = {0, 50 * MU_MILLISECOND, MU_SECOND, 4 * MU_SECOND};
    sim_weather weather = {break_odds[sim_pick(MU_COUNT(break_odds))], 0};
    weather.longest_delay = delays[sim_pick(MU_COUNT(delays))];
    sim_set_weather(weather);
    uint64_t kinds = sim_random();
    mu_time longest_lull = sim_span(MU_SECOND / 2, 6 * MU_SECOND);
    mu_time over = 0;
    for (mu_time end = sim_now() + sim_span(SHORTEST_STORM, LONGEST_STORM); sim_now() < end;) {
        sim_sleep(sim_span(0, longest_lull));
        uint32_t kind = sim_pick(MU_COUNT(faults));
        if (!(kinds >> kind & 1))
            continue;
        mu_time span = choose_span();
        faults[kind](sim_node_at(sim_one_in(4) ? 0 : sim_pick(sim_node_count())), span);
        over = MU_MAX(over, sim_now() + span);
    }
    sim_sleep(MU_MAX(over - sim_now(), 0));
    sim_set_weather((sim_weather){0});
    sim_trace("lets the cluster mend");
    calm = true;
}
