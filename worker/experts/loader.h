/* Serves Load, Unload, Drop and Inventory, one at a time and in the order of arrival. */
#ifndef MU_WORKER_EXPERTS_LOADER_H
#define MU_WORKER_EXPERTS_LOADER_H

#include "rpc/server.h"
#include "worker/experts/cache.h"
#include "worker/experts/shelf.h"

typedef struct mu_loader mu_loader;

/* All of it is borrowed. */
typedef struct mu_loader_options {
    mu_shelf *shelf;
    const mu_compute *compute;
    const mu_strings *model_dirs;
    mu_cache *cache;
    const mu_credentials *credentials;
    uint64_t memory; /* for experts */
    uint32_t threads;
    mu_log log;
} mu_loader_options;

MU_MUST_USE mu_status mu_loader_create(mu_engine *engine, mu_server *server,
                                       const mu_loader_options *options, mu_loader **out);

/* After the server is closed. */
void mu_loader_destroy(mu_loader *loader);
MU_DEFINE_DROP(mu_loader, mu_loader_destroy);

uint64_t mu_loader_fetched_bytes(const mu_loader *loader);

#endif
