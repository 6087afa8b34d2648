/* What the files behind libmuster's public functions share. */
#ifndef MU_CLIENT_CLUSTER_H
#define MU_CLIENT_CLUSTER_H

#include <pthread.h>

#include "client/connection.h"
#include "client/router.h"

struct mu_cluster {
    pthread_mutex_t lock; /* whoever holds it steps the engine */
    mu_connection connection;
    mu_router *router;
};

/* Reads a caller's struct, which may be NULL or of an earlier release, into a zeroed one. */
MU_MUST_USE mu_status mu_read_sized(const void *given, void *out, size_t size);

/* Fills in as much of a caller's struct as its `size` says that it has. */
MU_MUST_USE mu_status mu_write_sized(void *out, const void *value, size_t size);

#endif
