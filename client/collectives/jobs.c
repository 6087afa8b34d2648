/* Making and deleting jobs. */
#include <muster/collective.h>

#include "base/sized.h"
#include "client/cluster.h"
#include "services.h"

mu_status mu_cluster_create_job(mu_cluster *cluster, const char *name,
                                const mu_job_settings *settings) {
    mu_job_settings known = {0};
    MU_TRY(mu_read_sized(settings, &known, sizeof known));
    mu_pb_job_settings wish =
        MU_PB(job_settings, .name = (char *)name, .world_size = known.world_size,
              .timeout_seconds = known.timeout_seconds, .spread = known.spread,
              .xgboost = (char *)known.xgboost, .plaintext = known.plaintext);
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    MU_SCOPED(mu_pb_drop) mu_pb_job *job = NULL;
    return mu_rpc_coordinator_create_job_wait(own.channel,
                                              &MU_PB(create_job_request, .settings = &wish),
                                              mu_connection_deadline(&own), &job);
}

mu_status mu_cluster_delete_job(mu_cluster *cluster, const char *name) {
    MU_SCOPED(mu_connection_close) mu_connection own = {0};
    MU_TRY(mu_connection_open_beside(&cluster->connection, &own));
    MU_SCOPED(mu_pb_drop) mu_pb_delete_job_reply *reply = NULL;
    return mu_rpc_coordinator_delete_job_wait(own.channel,
                                              &MU_PB(delete_job_request, .name = (char *)name),
                                              mu_connection_deadline(&own), &reply);
}
