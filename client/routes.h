/* Which workers can serve each expert of a model, and where its calls' time has gone. */
#ifndef MU_CLIENT_ROUTES_H
#define MU_CLIENT_ROUTES_H

#include "rpc/control.h"
#include "tensor/manifest.h"

enum {
    MU_MAX_REPLICAS = 16
};

/* For one thread. Read the fields freely, and set the last two. */
typedef struct mu_routes {
    size_t owners;
    mu_manifest manifest;                 /* never changes */
    uint64_t expert_bytes[MU_MAX_LAYERS]; /* as stored, of one in each sparse layer */
    mu_pb_model *model;
    bool relayed;        /* the one share is the coordinator, and has every expert */
    uint32_t *holders;   /* indices of shares, by layer and then by expert */
    uint32_t *starts;    /* in those, of each expert's and of the end */
    mu_messages timings; /* of mu_pb_timing, by worker */
    /* May be NULL. Runs when a worker is late or fails, as the table may be out of date. */
    void (*doubt)(void *context);
    void *context;
} mu_routes;

/* Copies `model`, after checking it. The caller is the one owner. */
MU_MUST_USE mu_status mu_routes_create(const mu_pb_model *model, mu_routes **out);
MU_MUST_USE mu_status mu_routes_create_relayed(const mu_pb_model *model, const char *address,
                                               mu_routes **out);
mu_routes *mu_routes_share(mu_routes *routes);
void mu_routes_release(mu_routes *routes);
MU_DEFINE_DROP(mu_routes, mu_routes_release);

/* Takes a later table, which calls in flight then use too. FAILED_PRECONDITION if it is of another
 * checkpoint. */
MU_MUST_USE mu_status mu_routes_update(mu_routes *routes, const mu_pb_model *model);

static inline void mu_routes_doubt(const mu_routes *routes) {
    if (routes->doubt)
        routes->doubt(routes->context);
}

typedef struct mu_holders {
    const uint32_t *shares;
    size_t count;
} mu_holders;

/* Of an expert that exists. */
mu_holders mu_routes_holders(const mu_routes *routes, uint32_t layer, uint32_t expert);

/* Whether the share's worker should hold an expert, and does not yet. */
bool mu_share_awaits(const mu_pb_share *share, uint32_t layer, uint32_t expert);

/* NULL if the worker has none. */
mu_pb_timing *mu_routes_timing(const mu_routes *routes, const char *worker_id);

/* Adds to that of `timing`'s worker, if it has a share. */
void mu_routes_note(mu_routes *routes, const mu_pb_timing *timing);

void mu_timing_add(mu_pb_timing *sum, const mu_pb_timing *timing);

#endif
