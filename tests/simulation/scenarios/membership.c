/* An admin makes and revokes tokens, and pauses and removes workers. What was acknowledged is kept,
 * and a silent worker is given up. */
#include "base/text.h"
#include "faults.h"
#include "scenario.h"
#include "services.h"

enum {
    MAX_FACTS = 256
};

/* A call that was not answered may yet arrive, so it leaves its subject in doubt for good. */
typedef enum fact {
    UNTOUCHED,
    IN_DOUBT,
    VALID,
    REVOKED,
    PAUSED,
    RESUMED,
    REMOVED,
} fact;

static struct subject {
    char id[MU_ID_SIZE];
    fact known;
} subjects[MAX_FACTS];

static size_t subject_count;
static sim_node *admin;

static struct subject *subject_named(const char *id) {
    for (size_t i = 0; i < subject_count; i++)
        if (mu_text_equal(subjects[i].id, id))
            return &subjects[i];
    SIM_CHECK(subject_count < MAX_FACTS, "there are too many tokens");
    MU_SET_TEXT(subjects[subject_count].id, id);
    return &subjects[subject_count++];
}

static void make_token(mu_cluster *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *reply = NULL;
    if (SIM_ASK(cluster, create_token, &MU_PB(create_token_request, .role = MU_PB_ROLE_CLIENT),
                &reply, 0))
        subject_named(reply->claims->id)->known = VALID;
}

static void revoke_token(mu_cluster *cluster) {
    struct subject *token = &subjects[sim_pick(subject_count)];
    MU_SCOPED(mu_pb_drop) mu_pb_revoke_token_reply *reply = NULL;
    if (token->known != VALID)
        return;
    token->known = IN_DOUBT;
    if (SIM_ASK(cluster, revoke_token, &MU_PB(revoke_token_request, .id = token->id), &reply, 0))
        token->known = REVOKED;
}

/* NULL if there is none to be had. */
static struct subject *choose_worker(mu_cluster *cluster) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    if (!SIM_ASK(cluster, status, &MU_PB(status_request), &status, 0) || status->n_workers == 0)
        return NULL;
    return subject_named(status->workers[sim_pick(status->n_workers)]->id);
}

static void pause_worker(mu_cluster *cluster) {
    struct subject *worker = choose_worker(cluster);
    if (!worker || worker->known == IN_DOUBT)
        return;
    MU_SCOPED(mu_pb_drop) mu_pb_pause_worker_reply *reply = NULL;
    bool resume = worker->known == PAUSED;
    worker->known = IN_DOUBT;
    if (SIM_ASK(cluster, pause_worker,
                &MU_PB(pause_worker_request, .id = worker->id, .resume = resume), &reply,
                SIM_CODE(MU_NOT_FOUND)))
        worker->known = resume ? RESUMED : PAUSED;
}

static void remove_worker(mu_cluster *cluster) {
    struct subject *worker = sim_one_in(3) ? choose_worker(cluster) : NULL;
    if (!worker)
        return;
    MU_SCOPED(mu_pb_drop) mu_pb_remove_member_reply *reply = NULL;
    worker->known = IN_DOUBT;
    if (SIM_ASK(cluster, remove_member, &MU_PB(remove_member_request, .id = worker->id), &reply, 0))
        worker->known = REMOVED;
}

static void administer(sim_node *node) {
    static void (*const acts[])(mu_cluster *) = {make_token, revoke_token, pause_worker,
                                                 remove_worker};
    mu_cluster *cluster = sim_connect_admin(node);
    for (; !node->stopping; sim_sleep(sim_span(0, MU_SECOND)))
        if (!sim_is_calm())
            acts[sim_pick(MU_COUNT(acts))](cluster);
    mu_cluster_close(cluster);
}

static void begin(void) {
    admin = sim_node_add("admin", 0, administer);
}

static bool is_so(const mu_members *members, const struct subject *subject) {
    const mu_roster_entry *worker = mu_roster_find(members->roster, subject->id);
    bool revoked = mu_gate_is_revoked(members->gate, subject->id);
    switch (subject->known) {
    case VALID:
        return !revoked && mu_store_get(members->store, MU_TABLE_TOKENS, subject->id);
    case REVOKED:
    case REMOVED:
        return revoked && !worker;
    case PAUSED:
    case RESUMED:
        return worker && worker->presence.paused == (subject->known == PAUSED);
    default:
        return true;
    }
}

static void check_silence(const mu_roster_entry *worker) {
    mu_time heard = MU_MAX(worker->presence.last_heard, sim_current_process()->frozen_until);
    SIM_CHECK(!mu_presence_in_session(&worker->presence) ||
                  sim_now() - heard < SIM_HEARTBEAT_TIMEOUT + SIM_MARGIN,
              "%s has been silent since %g s, and is still counted on", worker->id,
              mu_seconds(heard));
}

static void check_main(const mu_coordinator *coordinator) {
    for (size_t i = 0; i < subject_count; i++) {
        struct subject before = subjects[i];
        /* The gate has a lock, at which the admin may get a turn. */
        SIM_CHECK(is_so(&coordinator->members, &before) || subjects[i].known != before.known,
                  "what was acknowledged of %s has not been kept", before.id);
    }
    MU_LIST_EACH (at, &coordinator->members.roster->entries)
        check_silence(MU_OWNER(at, mu_roster_entry, link));
}

static void end(void) {
    sim_node_retire(admin);
    sim_node_kill(sim_coordinator_node(), false, 0);
    sim_await(sim_workers_are_serving, "every worker is back after a last crash");
}

const sim_scenario sim_membership = {"membership",   .least_workers = 1,       .most_workers = 4,
                                     .begin = begin, .check_main = check_main, .end = end};
