/* The models that are placed, how far each has loaded, and who waits for it. */
#ifndef MU_COORDINATOR_EXPERTS_REGISTRY_H
#define MU_COORDINATOR_EXPERTS_REGISTRY_H

#include "client/routes.h"
#include "coordinator/store/store.h"
#include "rpc/control.h"

typedef struct mu_registry {
    mu_list models;
    mu_store *store;
    mu_log log;
    uint64_t last_serial;
    /* Runs after a model is added or removed. May be NULL. */
    void (*changed)(void *context);
    void *changed_context;
} mu_registry;

typedef struct mu_placed {
    mu_list link;
    mu_registry *registry;
    uint64_t serial; /* tells it from an earlier model of the same name; never 0 */
    mu_routes *routes;
    size_t *delivered; /* for each share, how many of its layers the worker has confirmed */
    mu_list waiters;
    mu_commit *saving;
} mu_placed;

/* Starts with the stored models, none of whose shares is live. */
MU_MUST_USE mu_status mu_registry_open(mu_store *store, mu_log log, mu_registry **out);

/* Fails whoever still waits. */
void mu_registry_close(mu_registry *registry);
MU_DEFINE_DROP(mu_registry, mu_registry_close);

/* NULL if there is none. */
mu_placed *mu_registry_named(const mu_registry *registry, const char *name);

/* The model that `caller` means by `name`, which may be empty if only one can be meant. */
MU_MUST_USE mu_status mu_registry_resolve(const mu_registry *registry, const mu_identity *caller,
                                          const char *name, mu_placed **out);

/* Adds a copy of `model`, which is loading, and has `request` wait for it as mu_placed_await does.
 */
MU_MUST_USE mu_status mu_registry_begin(mu_registry *registry, const mu_pb_model *model,
                                        mu_request *request);

/* Frees `placed`, failing its waiters with `reason`. The stored record is the caller's to delete.
 */
void mu_registry_remove(mu_placed *placed, mu_status reason);

/* Removes a model whose first load has failed. */
void mu_registry_abort(mu_placed *placed, mu_status reason);

/* The memory that the models' shares take, or will, on a worker. */
uint64_t mu_registry_bytes_on(const mu_registry *registry, const char *worker_id);

/* Adds a mu_pb_model, without assignments, for each that `viewer` may see. */
MU_MUST_USE mu_status mu_registry_describe(const mu_registry *registry, const mu_identity *viewer,
                                           mu_messages *out);

static inline bool mu_placed_is_loading(const mu_placed *placed) {
    return placed->routes->model->state == MU_PB_MODEL_STATE_LOADING;
}

bool mu_placed_find_share(const mu_placed *placed, const char *worker_id, size_t *out);

/* Sends a LoadModel request the progress, and answers it once the model is loaded and stored. */
MU_MUST_USE mu_status mu_placed_await(mu_placed *placed, mu_request *request);

/* Call after changing a share or `delivered`. May remove the model. */
void mu_placed_review(mu_placed *placed);

#endif
