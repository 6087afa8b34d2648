/* One member on its worker: what passes between its descriptors and the coordinator's stream. */
#ifndef MU_WORKER_TASKS_WARD_H
#define MU_WORKER_TASKS_WARD_H

#include "rpc/server.h"
#include "rpc/watcher.h"
#include "worker/tasks/keeper.h"

typedef struct mu_ward mu_ward;

/* What the wards of a worker share. */
typedef struct mu_wards {
    mu_engine *engine;
    mu_watcher *watcher;
    const char *keeper; /* its program */
    const char *user;
    mu_log log;
    mu_list all;
} mu_wards;

/* On success it answers `stream`, and frees itself once no process of its is left. */
MU_MUST_USE mu_status mu_ward_start(mu_wards *wards, mu_request *stream,
                                    const mu_pb_program *program, mu_ward **out);

/* Copies `input` for its channel. RESOURCE_EXHAUSTED if that oversteps the window. */
MU_MUST_USE mu_status mu_ward_feed(mu_ward *ward, ProtobufCBinaryData input);

/* For its process group. */
void mu_ward_signal(mu_ward *ward, uint32_t number);

/* Kills every member, and steps the engine until they have gone, or until `deadline`. */
void mu_wards_end(mu_wards *wards, mu_status reason, mu_time deadline);

#endif
