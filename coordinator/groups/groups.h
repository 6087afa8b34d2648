/* The coordinator's groups and reservations. They live on the bulk thread, and so does all that
 * follows, but for what says otherwise. Nothing of them is stored: each ends with its owner's call.
 *
 * An event only changes state and asks for a review, in which whatever was waiting goes on. */
#ifndef MU_COORDINATOR_GROUPS_GROUPS_H
#define MU_COORDINATOR_GROUPS_GROUPS_H

#include "coordinator/collectives/jobs.h"
#include "coordinator/groups/shortfall.h"

/* Zeroed is stopped. */
typedef struct mu_groups {
    mu_jobs *jobs;
    mu_engine *engine;
    const mu_issuer *issuer;
    mu_log log;
    mu_time heartbeat_timeout;
    mu_roster_observer observer; /* the main thread's */
    mu_pool pool;
    mu_list groups, reservations;
    mu_timer review;
} mu_groups;

/* From the main thread, once `jobs` are restored, and before any worker serves. */
void mu_groups_serve(mu_groups *groups, mu_jobs *jobs, mu_time heartbeat_timeout);

/* From the main thread, after mu_jobs_stop. Ends every group and reservation. */
void mu_groups_stop(mu_groups *groups);

/* Has a review at `when`, or sooner. */
void mu_groups_review_by(mu_groups *groups, mu_time when);

/* A wait for room. */
typedef struct mu_room_wait {
    mu_time since, deadline;
    mu_claim_shortfall told;
} mu_room_wait;

/* 0 seconds mean a minute. */
MU_MUST_USE mu_status mu_room_wait_begin(mu_groups *groups, double seconds, mu_room_wait *out);

/* In a review that found no room. Fails once it is time. `*news` is the reason for the wait if that
 * has changed, or else NULL. */
MU_MUST_USE mu_status mu_room_wait_go_on(mu_groups *groups, const mu_claim *claim,
                                         mu_room_wait *wait, char **news);

#endif
