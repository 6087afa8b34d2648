/* The RPCs about models and their experts. */
#ifndef MU_COORDINATOR_EXPERTS_EXPERTS_H
#define MU_COORDINATOR_EXPERTS_EXPERTS_H

#include "client/router.h"
#include "coordinator/experts/registry.h"
#include "coordinator/members/roster.h"
#include "rpc/runner.h"

/* What both services work with. All of it is borrowed, and must outlive the server's calls. */
typedef struct mu_experts {
    mu_registry *registry;
    const mu_roster *roster;
    mu_router *router;
    mu_runner *disk; /* for reading checkpoints' headers */
    const mu_strings *model_dirs;
} mu_experts;

/* LoadModel, UnloadModel, GetModel and ListModels. */
void mu_models_serve(mu_server *server, mu_experts *experts);

/* Exec and ExecStream. */
void mu_exec_serve(mu_server *server, mu_experts *experts);

#endif
