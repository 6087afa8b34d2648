/* Serves Inspect, with which the coordinator finds a checkpoint that only a worker has. */
#ifndef MU_WORKER_EXPERTS_INSPECTOR_H
#define MU_WORKER_EXPERTS_INSPECTOR_H

#include "weights/library.h"

/* Both are borrowed. */
typedef struct mu_inspector {
    mu_library *library;
    const mu_strings *model_dirs;
} mu_inspector;

/* `inspector` must outlive the server's calls. */
void mu_inspector_serve(mu_server *server, mu_inspector *inspector);

#endif
