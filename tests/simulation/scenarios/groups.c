/* Owners compete for slots, and grow, shrink and end their groups. No worker is overbooked, no
 * member is started twice, and none outlives its group. */
#include <muster/group.h>

#include "base/text.h"
#include "faults.h"
#include "scenario.h"
#include "world/network.h"
#include "world/wards.h"

#define ROOM_TIMEOUT_S 4
#define PATIENCE_S 1

/* Reaching the coordinator, room, a worker's greeting, its start and its undoing; and the silence
 * of a coordinator that has gone meanwhile. */
#define CHANGE_TIME ((10 + ROOM_TIMEOUT_S + 3 * 20) * MU_SECOND + SIM_KEEPALIVE)

#define CHANGE_FAILURES (SIM_UNREACHED | SIM_CODE(MU_RESOURCE_EXHAUSTED))

enum {
    OWNERS = 2,
    MOST_AT_ONCE = 3,
    CHANGES = 3
};

static sim_node *owners[OWNERS];
static unsigned calm_groups;

typedef struct owned {
    char command[32];
    mu_group *group;
    size_t asked;  /* members, in all */
    size_t length; /* that it should have */
} owned;

static void check_members(const owned *self) {
    SIM_CHECK(sim_members_started(self->command) <= self->asked,
              "%s has had more members than the %zu that were asked for", self->command,
              self->asked);
    SIM_CHECK(mu_group_len(self->group) == self->length, "%s has %zu members, and not %zu",
              self->command, mu_group_len(self->group), self->length);
    for (size_t i = 0; i < self->length; i++) {
        mu_member_metadata member = {.size = sizeof member};
        SIM_MUST(mu_group_member(self->group, i, &member));
        const char *command = sim_member_command(member.pid);
        SIM_CHECK(command && mu_text_equal(command, self->command),
                  "member %zu of %s was never started", i, self->command);
    }
}

static bool change(owned *self) {
    if (self->length > 1 && sim_one_in(2)) {
        size_t index = sim_pick(self->length--);
        return SIM_CALL(mu_group_remove_workers(self->group, &index, 1, PATIENCE_S), CHANGE_TIME,
                        SIM_UNREACHED);
    }
    uint32_t count = 1 + sim_pick(2);
    self->asked += count;
    if (SIM_CALL(mu_group_add_workers(self->group, count), CHANGE_TIME,
                 CHANGE_FAILURES | SIM_CODE(MU_FAILED_PRECONDITION)))
        self->length += count;
    return true;
}

static void use_group(mu_cluster *cluster, mu_group_options options) {
    static unsigned groups;
    owned self = {.asked = options.num_workers, .length = options.num_workers};
    mu_text_append(self.command, sizeof self.command, "program-%u", ++groups);
    options.command = (const char *[]){self.command, NULL};
    unsigned released = SIM_CODE(MU_NOT_FOUND) | SIM_CODE(MU_FAILED_PRECONDITION);
    if (!SIM_CALL(mu_group_create(cluster, &options, &self.group), CHANGE_TIME,
                  CHANGE_FAILURES | (options.placement_group ? released : 0)))
        return;
    calm_groups += sim_is_calm();
    check_members(&self);
    for (unsigned left = options.job ? 0 : sim_pick(CHANGES); left > 0 && change(&self); left--) {
        check_members(&self);
        sim_sleep(sim_span(0, MU_SECOND));
    }
    sim_sleep(sim_span(0, 2 * MU_SECOND));
    SIM_WITHIN(CHANGE_TIME, "to end its group");
    mu_group_shutdown(self.group, PATIENCE_S);
    mu_group_destroy(self.group);
}

static void own_groups(sim_node *node) {
    mu_cluster *cluster = sim_connect_admin(node);
    for (; !node->stopping; sim_sleep(sim_span(0, MU_SECOND))) {
        mu_group_options options = {.size = sizeof options, .timeout_s = ROOM_TIMEOUT_S};
        options.num_workers = 1 + sim_pick(MOST_AT_ONCE);
        options.placement = sim_one_in(2) ? MU_PLACEMENT_PACK : MU_PLACEMENT_SPREAD;
        options.job = sim_one_in(4);
        mu_reservation_options slots = {sizeof slots, MOST_AT_ONCE, .timeout_s = ROOM_TIMEOUT_S};
        mu_reservation *reservation = NULL;
        if (sim_one_in(3))
            SIM_CALL(mu_reservation_create(cluster, &slots, &reservation), CHANGE_TIME,
                     CHANGE_FAILURES);
        options.placement_group = reservation;
        use_group(cluster, options);
        mu_reservation_release(reservation);
    }
    mu_cluster_close(cluster);
}

static void begin(void) {
    for (unsigned i = 0; i < OWNERS; i++)
        owners[i] = sim_node_add("owner", i, own_groups);
}

static size_t slots_on(const mu_pool *pool, const mu_node *node) {
    size_t count = 0;
    MU_LIST_EACH (claim, &pool->claims)
        MU_LIST_EACH (at, &MU_OWNER(claim, mu_claim, link)->slots)
            count += MU_OWNER(at, mu_claim_slot, link)->node == node;
    return count;
}

static void check_bulk(const mu_coordinator *coordinator) {
    const mu_pool *pool = &coordinator->groups.pool;
    MU_LIST_EACH (at, &pool->nodes) {
        const mu_node *node = MU_OWNER(at, mu_node, link);
        SIM_CHECK(slots_on(pool, node) + mu_resources_units(&node->free, MU_CPU) / MU_ONE ==
                      SIM_WORKER_CPUS,
                  "the slots on %s and its free CPUs do not add up", node->id);
    }
}

static bool groups_start(void) {
    return calm_groups >= OWNERS;
}

static bool nothing_is_left(void) {
    const mu_coordinator *coordinator = sim_coordinator();
    return coordinator && sim_members_running() == 0 &&
           mu_list_is_empty(&coordinator->groups.pool.claims) &&
           mu_store_count(coordinator->members.store, MU_TABLE_JOBS) == 0;
}

static void end(void) {
    sim_await(groups_start, "groups start");
    for (size_t i = 0; i < OWNERS; i++)
        sim_node_retire(owners[i]);
    sim_await(nothing_is_left, "no member, slot or job is left");
}

const sim_scenario sim_groups = {"groups",       .least_workers = 2,       .most_workers = 3,
                                 .begin = begin, .check_bulk = check_bulk, .end = end};
