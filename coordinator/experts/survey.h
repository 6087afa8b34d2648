/* Finding a checkpoint: under the coordinator's folders, or else under any worker's. */
#ifndef MU_COORDINATOR_EXPERTS_SURVEY_H
#define MU_COORDINATOR_EXPERTS_SURVEY_H

#include "coordinator/experts/experts.h"

/* Borrows `found`, which is NULL after a failure. `worker_id` is NULL if the coordinator has it. */
typedef void (*mu_checkpoint_found)(void *context, mu_status status,
                                    const mu_pb_inspect_reply *found, const char *worker_id);

/* The strings of `wish` must last until `done`, which runs later unless this fails. */
MU_MUST_USE mu_status mu_find_checkpoint(mu_experts *experts, mu_pb_inspect_request wish,
                                         mu_checkpoint_found done, void *context);

/* After the disk's runner has gone: fails the searches that wait for workers. */
void mu_end_searches(mu_experts *experts);

#endif
