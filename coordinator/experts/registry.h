/* The models that are placed, what is published and stored of each, and who waits for its load. */
#ifndef MU_COORDINATOR_EXPERTS_REGISTRY_H
#define MU_COORDINATOR_EXPERTS_REGISTRY_H

#include "client/routes.h"
#include "coordinator/experts/ledger.h"
#include "coordinator/store/store.h"
#include "tensor/checksum.h"

typedef struct mu_registry {
    mu_list models;
    mu_engine *engine;
    mu_store *store;
    mu_log log;
    uint64_t last_serial, last_version;
    /* Runs after a model is reviewed, or has `come_or_gone`. May be NULL. */
    void (*changed)(void *context, bool come_or_gone);
    void *changed_context;
} mu_registry;

typedef struct mu_placed {
    mu_list link;
    mu_registry *registry;
    uint64_t serial; /* tells it from an earlier model of the same name; never 0 */
    mu_ledger ledger;
    mu_routes *routes;   /* as of the last review; its model has the name, path and manifest */
    bool loading;        /* for the first time */
    bool has_checkpoint; /* the coordinator may have a copy */
    mu_status problem;   /* why copies that should move cannot */

    mu_checksum published;
    mu_timer review;
    mu_time rested; /* when the next review may be */
    bool unsaved;   /* the plan */
    mu_commit *saving;
    mu_list waiters;
} mu_placed;

/* Starts with the stored models, whose workers are excused until `excused_until`. */
MU_MUST_USE mu_status mu_registry_open(mu_engine *engine, mu_store *store, mu_log log,
                                       mu_time excused_until, mu_registry **out);

/* Fails whoever still waits. */
void mu_registry_close(mu_registry *registry);
MU_DEFINE_DROP(mu_registry, mu_registry_close);

/* NULL if there is none. */
mu_placed *mu_registry_named(const mu_registry *registry, const char *name);

/* The model that `caller` means by `name`, which may be empty if only one can be meant. */
MU_MUST_USE mu_status mu_registry_resolve(const mu_registry *registry, const mu_identity *caller,
                                          const char *name, mu_placed **out);

/* From `model`'s name, path, manifest, replicas and shares. It is not in the registry yet. */
MU_MUST_USE mu_status mu_placed_create(mu_registry *registry, const mu_pb_model *model,
                                       mu_placed **out);
void mu_placed_destroy(mu_placed *placed);
MU_DEFINE_DROP(mu_placed, mu_placed_destroy);

/* Takes a model that has its plan, on success only, and has `request` wait for it to load. */
MU_MUST_USE mu_status mu_registry_begin(mu_placed *placed, mu_request *request);

/* Frees `placed`, failing its waiters with `reason`. The stored record is the caller's to delete.
 */
void mu_registry_remove(mu_placed *placed, mu_status reason);

/* Removes a model whose first load has failed. */
void mu_registry_abort(mu_placed *placed, mu_status reason);

static inline const char *mu_placed_name(const mu_placed *placed) {
    return placed->routes->model->name;
}

/* A new plan is stored before it is acted on, or a restart would undo its moves. */
static inline bool mu_placed_may_move(const mu_placed *placed) {
    return placed->loading || !(placed->unsaved || placed->saving);
}

/* Sends a LoadModel request the progress, and answers it once the model is loaded and stored. */
MU_MUST_USE mu_status mu_placed_await(mu_placed *placed, mu_request *request);

/* Call after changing its ledger. It is reviewed as this step of the engine ends, or if reviews are
 * slow, soon. */
void mu_placed_touch(mu_placed *placed);

#endif
