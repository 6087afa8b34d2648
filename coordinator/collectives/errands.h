/* Errands between the bulk thread, which has the jobs, and the main one, which has the store and
 * the roster. Those in one direction are done in the order that they were started. */
#ifndef MU_COORDINATOR_COLLECTIVES_ERRANDS_H
#define MU_COORDINATOR_COLLECTIVES_ERRANDS_H

#include "coordinator/collectives/jobs.h"

typedef enum mu_errand_kind {
    MU_ERRAND_SAVE,  /* the job, as it is now, unless it is transient or being deleted */
    MU_ERRAND_ERASE, /* it from the store */
    MU_ERRAND_WAIT,  /* for earlier writes */
} mu_errand_kind;

typedef struct mu_errand_report {
    mu_status outcome;
    mu_job_entry *job; /* NULL if it has gone meanwhile */
    mu_request *request;
} mu_errand_report;

/* From the bulk thread, where `done` then runs, and may step the engine. The request, which may be
 * NULL, is only passed on. Any errand also makes the workers that are active now the reducers of a
 * spread job's next session. */
MU_MUST_USE mu_status mu_errand_start(mu_job_entry *job, mu_errand_kind kind, mu_request *request,
                                      void (*done)(const mu_errand_report *report));

#endif
