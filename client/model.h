/* An open model, and how it keeps its table of routes fresh. All of it is used in the cluster's
 * turn. */
#ifndef MU_CLIENT_MODEL_H
#define MU_CLIENT_MODEL_H

#include "client/cluster.h"
#include "rpc/call.h"

/* One who waits for a table. It lives inside its owner, and leaves by mu_list_remove. */
typedef struct mu_table_waiter {
    mu_list link;
    void (*fetched)(struct mu_table_waiter *waiter, mu_status outcome);
} mu_table_waiter;

struct mu_model {
    mu_cluster *cluster;
    char name[MU_NAME_SIZE];
    mu_routes *routes;

    mu_call *fetch;  /* may be NULL */
    mu_time fetched; /* when the last began */
    mu_list waiting; /* for that one */
    mu_list next;    /* for the one after it */
};

/* Fetches the table in the background, if it is older than `age`. */
void mu_model_refresh(mu_model *model, mu_time age);

/* Has `waiter` told of a fetch that begins after this, and never before this returns. */
MU_MUST_USE mu_status mu_model_await_table(mu_model *model, mu_table_waiter *waiter);

#endif
