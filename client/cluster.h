/* What the files behind libmuster's public functions share. */
#ifndef MU_CLIENT_CLUSTER_H
#define MU_CLIENT_CLUSTER_H

#include <pthread.h>
#include <stdatomic.h>

#include "client/connection.h"
#include "client/router.h"

/* Whoever has the turn may use the engine and all that belongs to it. Those who only wait for a
 * call take it a step at a time, and give way to any who have something to start.
 *
 * A function that waits for the coordinator opens a connection beside this one, and needs no turn.
 */
struct mu_cluster {
    mu_connection connection;
    mu_router *router;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    bool taken;
    size_t knocking;
    size_t unattended; /* asynchronous calls, for which the attendant steps the engine */
    bool closing, has_attendant;
    pthread_t attendant;
};

/* NULL if the deadline comes first. */
mu_cluster *mu_cluster_take(mu_cluster *cluster, mu_time deadline);

/* Suits MU_SCOPED, and accepts NULL. */
void mu_cluster_give(mu_cluster **cluster);

/* Has the turn from here to the end of the enclosing block. */
#define MU_IN_TURN(cluster)    \
    MU_SCOPED(mu_cluster_give) \
    __attribute__((unused)) mu_cluster *turn = mu_cluster_take(cluster, MU_NEVER)

/* Without the turn: returns once mu_cluster_announce has set `*done`. */
void mu_cluster_await(mu_cluster *cluster, const atomic_bool *done);

/* Both in turn. Between them, the engine is stepped even if nobody waits. */
MU_MUST_USE mu_status mu_cluster_attend(mu_cluster *cluster);
void mu_cluster_announce(mu_cluster *cluster, atomic_bool *done, bool attended);

#endif
