/* What is behind muster/coordinator.h: coordinator.c puts the parts together and takes them apart,
 * and serving.c says which thread may touch them when. */
#ifndef MU_COORDINATOR_COORDINATOR_H
#define MU_COORDINATOR_COORDINATOR_H

#include <stdatomic.h>

#include <muster/coordinator.h>

#include "base/path.h"
#include "coordinator/collectives/directory.h"
#include "coordinator/experts/steward.h"
#include "coordinator/groups/groups.h"
#include "coordinator/members/members.h"
#include "daemon/caretaker.h"
#include "daemon/http.h"
#include "weights/library.h"

typedef enum mu_phase {
    MU_PHASE_READY,    /* the main engine is for whoever holds the lock */
    MU_PHASE_RUNNING,  /* it is for the thread that serves */
    MU_PHASE_STOPPING, /* it is for the thread that winds down */
    MU_PHASE_STOPPED,
} mu_phase;

struct mu_coordinator {
    mu_coordinator_options options;
    mu_log_sink log_sink;
    int state_lock;
    mu_address_text address;
    mu_path admin;
    mu_issuer issuer;
    mu_members members; /* owns what it points to */
    mu_experts experts; /* owns its registry, router and runner */
    mu_membership *membership;
    mu_steward *steward;
    mu_library *library;
    mu_jobs jobs;
    mu_directory directory;
    mu_groups groups;
    struct mu_runs *runs;
    mu_http *http; /* may be NULL */
    mu_caretaker *caretaker;
    mu_credentials invitation; /* the token for the join file; the caretaker's */
    mu_status saved;           /* whether they were, once it has stopped */
    atomic_size_t deposits;    /* tokens that other threads wait for the main one to store */

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t stopped;
    mu_phase phase;
    bool has_caller; /* it is served from mu_coordinator_run */
    bool has_thread; /* or from this one */
    pthread_t thread;
};

MU_DEFINE_DROP(mu_coordinator, mu_coordinator_destroy);

/* Once, from the thread that has the main engine. Leaves what can still be read. */
void mu_coordinator_wind_down(mu_coordinator *coordinator);

/* Stops it, and waits until no thread serves it any more. */
void mu_coordinator_join(mu_coordinator *coordinator);

/* From any thread but the main one while it serves. The caller frees `*out`. */
MU_MUST_USE mu_status mu_coordinator_invite_worker(mu_coordinator *coordinator, char **out);

/* Before it runs: does that if no worker has joined yet and there is no join file, and otherwise
 * leaves `*out` alone. */
MU_MUST_USE mu_status mu_coordinator_invite_first_worker(mu_coordinator *coordinator, char **out);

/* upkeep.c: keeps its certificates and the join file fresh. This is the last step of creating it.
 */
MU_MUST_USE mu_status mu_upkeep_start(mu_coordinator *coordinator);

#endif
