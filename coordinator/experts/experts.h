/* The RPCs about models and their experts. */
#ifndef MU_COORDINATOR_EXPERTS_EXPERTS_H
#define MU_COORDINATOR_EXPERTS_EXPERTS_H

#include "client/router.h"
#include "coordinator/experts/registry.h"
#include "coordinator/members/roster.h"
#include "rpc/runner.h"

/* What the services work with. It must outlive the server's calls. */
typedef struct mu_experts {
    /* Borrowed. */
    mu_engine *engine;
    const mu_credentials *credentials;
    mu_registry *registry;
    mu_roster *roster;
    mu_router *router;
    mu_runner *disk; /* for reading checkpoints' headers */
    const mu_strings *model_dirs;

    mu_time gathered; /* when the workers of the last run have had their chance to come back */
    mu_list searches; /* for checkpoints, on the workers */
    mu_list relays;   /* the Exec calls in hand */
    size_t relay_count, relayed_bytes;
} mu_experts;

/* LoadModel, UnloadModel, GetModel and ListModels. */
void mu_models_serve(mu_server *server, mu_experts *experts);

/* Exec and ExecStream. */
void mu_exec_serve(mu_server *server, mu_experts *experts);

#endif
