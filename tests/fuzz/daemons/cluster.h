/* A coordinator and a worker in this process, and callers of every role. */
#ifndef MU_FUZZ_CLUSTER_H
#define MU_FUZZ_CLUSTER_H

#include "muster/coordinator.h"
#include "rpc/channel.h"
#include "support/fuzz.h"

/* For anything that must happen, however busy the machine. */
#define PATIENCE (30 * MU_SECOND)

typedef enum caller {
    ADMIN,
    WORKER, /* the worker's own certificate, and next the coordinator's */
    COORDINATOR,
    CLIENT, /* this and the rest have tokens; those are confined to what is called "a" */
    MODEL_CLIENT,
    JOB_CLIENT,
    RUN_CLIENT,
    CALLERS
} caller;

typedef enum place {
    AT_COORDINATOR,
    AT_WORKER,
    AT_XGBOOST,
    AT_FLOWER,
    PLACES
} place;

/* The coordinator alone has the checkpoint a.gguf, and the worker alone b.gguf. Returns once the
 * worker is active. */
void start_cluster(void);
void stop_cluster(void);

mu_coordinator *cluster_coordinator(void);

/* The callers'. */
mu_engine *cluster_engine(void);
const mu_credentials *credentials_of(caller who);

/* The cluster keeps it. A port of a job or a run is at `address`, and NULL if that is not one. */
mu_channel *channel_to(place where, caller who, const char *address);

/* Those ports come and go. */
void close_passing_channels(void);

/* Those that requests have had made. */
void remove_stray_folders(void);

/* Steps the callers' engine for a moment. False if nothing happened, and every thread is asleep. */
bool stir(void);

/* Does that until it is false, or for a second. */
void settle(void);

#endif
