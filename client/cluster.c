#include "client/cluster.h"

#include "base/lock.h"
#include "base/sized.h"
#include "base/thread.h"
#include "client/handles.h"

mu_status mu_connect(const mu_connect_options *options, mu_cluster **out) {
    mu_connect_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_TRY(MU_NEW(cluster));
    pthread_mutex_init(&cluster->lock, NULL);
    pthread_cond_init(&cluster->changed, NULL);
    mu_connection *connection = &cluster->connection;
    MU_TRY(mu_connection_open(&settings, connection));
    MU_TRY(mu_router_create(connection->engine, &connection->credentials, &cluster->router));
    mu_router_follow(cluster->router, connection->channel);
    *out = MU_TAKE(cluster);
    return MU_OK;
}

static void dismiss_attendant(mu_cluster *cluster) {
    pthread_mutex_lock(&cluster->lock);
    cluster->closing = true;
    pthread_cond_broadcast(&cluster->changed);
    pthread_mutex_unlock(&cluster->lock);
    mu_engine_wake(cluster->connection.engine);
    pthread_join(cluster->attendant, NULL);
}

void mu_cluster_close(mu_cluster *cluster) {
    if (!cluster)
        return;
    if (cluster->has_attendant)
        dismiss_attendant(cluster);
    mu_router_drop(&cluster->router);
    mu_connection_close(&cluster->connection);
    pthread_cond_destroy(&cluster->changed);
    pthread_mutex_destroy(&cluster->lock);
    free(cluster);
}

mu_cluster *mu_cluster_take(mu_cluster *cluster, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    MU_LOCKED(&cluster->lock);
    if (cluster->taken)
        mu_engine_wake(cluster->connection.engine);
    cluster->knocking++;
    while (cluster->taken &&
           pthread_cond_clockwait(&cluster->changed, &cluster->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    cluster->knocking--;
    if (cluster->taken)
        return NULL;
    cluster->taken = true;
    return cluster;
}

void mu_cluster_give(mu_cluster **cluster) {
    if (!*cluster)
        return;
    MU_LOCKED(&(*cluster)->lock);
    (*cluster)->taken = false;
    pthread_cond_broadcast(&(*cluster)->changed);
}

/* Under the lock: steps the engine if the turn is free and unasked for, or else waits for a change.
 */
static void step_or_wait(mu_cluster *cluster, bool attendant) {
    if ((attendant && cluster->unattended == 0) || cluster->taken || cluster->knocking > 0) {
        pthread_cond_wait(&cluster->changed, &cluster->lock);
        return;
    }
    cluster->taken = true;
    pthread_mutex_unlock(&cluster->lock);
    mu_engine_step(cluster->connection.engine, MU_NEVER);
    pthread_mutex_lock(&cluster->lock);
    cluster->taken = false;
    if (cluster->knocking > 0 || (attendant && cluster->unattended == 0))
        pthread_cond_broadcast(&cluster->changed);
}

void mu_cluster_await(mu_cluster *cluster, const atomic_bool *done) {
    MU_LOCKED(&cluster->lock);
    while (!*done)
        step_or_wait(cluster, false);
    /* Another may have to take over the stepping. */
    pthread_cond_broadcast(&cluster->changed);
}

static void *attend(void *context) {
    mu_cluster *cluster = context;
    MU_LOCKED(&cluster->lock);
    while (!cluster->closing)
        step_or_wait(cluster, true);
    return NULL;
}

mu_status mu_cluster_attend(mu_cluster *cluster) {
    MU_LOCKED(&cluster->lock);
    if (!cluster->has_attendant)
        MU_TRY(mu_thread_start("muster-attend", attend, cluster, &cluster->attendant));
    cluster->has_attendant = true;
    cluster->unattended++;
    return MU_OK;
}

void mu_cluster_announce(mu_cluster *cluster, atomic_bool *done, bool attended) {
    MU_LOCKED(&cluster->lock);
    *done = true;
    cluster->unattended -= attended;
    pthread_cond_broadcast(&cluster->changed);
}

mu_status mu_worker_drain(mu_cluster *cluster, const char *worker_id) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    return mu_connection_drain(&own, worker_id, NULL, NULL);
}

mu_status mu_worker_remove(mu_cluster *cluster, const char *worker_id) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    MU_TRY(mu_connection_drain(&own, worker_id, NULL, NULL));
    return mu_connection_remove_member(&own, worker_id, false);
}
