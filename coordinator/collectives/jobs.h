/* The coordinator's jobs. They live on the bulk thread, and so does all that follows, but for what
 * says otherwise. */
#ifndef MU_COORDINATOR_COLLECTIVES_JOBS_H
#define MU_COORDINATOR_COLLECTIVES_JOBS_H

#include "collectives/host.h"
#include "coordinator/members/members.h"

/* Zeroed is closed. */
typedef struct mu_jobs {
    mu_host host;
    const mu_members *members; /* the main thread's, but for the gate and the issuer */
    atomic_size_t errands;     /* between the two threads */
} mu_jobs;

typedef struct mu_job_entry {
    mu_hosted_job hosted;
    mu_jobs *jobs;
    mu_pb_job_settings *settings;
    mu_server *xgboost;
    mu_status problem; /* why that is not open */
    mu_timer expiry;
    bool transient; /* a group's, which no restart could bring back, so it is not stored */
    bool deleting;
    bool saving, unsaved; /* its holders */
} mu_job_entry;

/* From the main thread, before the host starts: brings back the stored jobs. */
MU_MUST_USE mu_status mu_jobs_restore(mu_jobs *jobs, const mu_members *members);

/* From the main thread, before its server closes: stops the host, lets finished replies go out
 * until `deadline`, and removes every job from memory. */
void mu_jobs_stop(mu_jobs *jobs, mu_time deadline);

/* For a job with a port for XGBoost these two step the engine, and so are not for a callback. A job
 * is not stored yet when added. */
MU_MUST_USE mu_status mu_jobs_add(mu_jobs *jobs, const mu_pb_job_settings *settings,
                                  mu_job_entry **out);
void mu_job_entry_remove(mu_job_entry *job, mu_status reason);

/* Likewise: ends the deleting of a job, which may be NULL, once the store has answered. */
void mu_job_entry_erased(mu_job_entry *job, mu_status outcome);

/* Whether a job outside the caller's scope exists is not told. */
MU_MUST_USE mu_status mu_jobs_find(const mu_jobs *jobs, const mu_identity *caller, const char *name,
                                   mu_job_entry **out);

/* NULL if it has gone. */
mu_job_entry *mu_jobs_with_id(const mu_jobs *jobs, const char *id);

/* Fails unless `caller` may act as `rank`. The first that may, holds the rank from then on. */
MU_MUST_USE mu_status mu_job_entry_admit(mu_job_entry *job, const mu_identity *caller,
                                         int64_t rank);

/* Adds a mu_pb_job. */
MU_MUST_USE mu_status mu_job_entry_describe(const mu_job_entry *job, const mu_identity *caller,
                                            mu_messages *out);

/* Adds one for each job that `caller` may see. */
MU_MUST_USE mu_status mu_jobs_describe(const mu_jobs *jobs, const mu_identity *caller,
                                       mu_messages *out);

/* CreateJob, DeleteJob, ListJobs and JoinJob; and the collectives themselves. */
void mu_jobs_serve(mu_server *server, mu_jobs *jobs);
void mu_collectives_serve(mu_server *server, mu_jobs *jobs);

#endif
