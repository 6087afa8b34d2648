#include "client/groups/reservation.h"

#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/handles.h"
#include "services.h"

static void on_news(void *context, mu_status status, const mu_pb_reserve_reply *reply) {
    mu_reservation *reservation = context;
    if (!reply)
        reservation->end =
            mu_failed(status) ? status : MU_ERROR(MU_UNAVAILABLE, "the coordinator said no more");
    else if (reply->news_case == MU_PB_RESERVE_REPLY_HAS_ID && !*reservation->id)
        MU_SET_TEXT(reservation->id, reply->id);
}

mu_status mu_reservation_create(mu_cluster *cluster, const mu_reservation_options *options,
                                mu_reservation **out) {
    mu_reservation_options known = {0};
    MU_TRY(mu_read_sized(options, &known, sizeof known));
    MU_SCOPED(mu_reservation_drop) mu_reservation *reservation = NULL;
    MU_TRY(MU_NEW(reservation));
    MU_TRY(mu_terms_read_resources(known.resources, known.resource_count, &reservation->resources));
    mu_resource_messages messages;
    mu_pb_reserve_request wish =
        MU_PB(reserve_request, .slots = MU_MAX(known.num_workers, 1),
              .n_resources = reservation->resources.count,
              .resources = mu_resources_to_messages(&reservation->resources, &messages),
              .placement = mu_terms_placement(known.placement), .timeout_seconds = known.timeout_s);
    mu_connection *connection = &reservation->connection;
    MU_TRY(mu_connection_open_beside(&cluster->connection, connection));
    MU_TRY(mu_channel_reach(connection->channel, mu_connection_deadline(connection)));
    MU_TRY(mu_rpc_coordinator_reserve_start(connection->channel, &wish, MU_NEVER, on_news,
                                            reservation, NULL));
    while (!*reservation->id) {
        mu_engine_step(connection->engine, MU_NEVER);
        MU_TRY(reservation->end);
    }
    reservation->driver.engine = connection->engine;
    MU_TRY(mu_driver_start(&reservation->driver, "muster-reserve"));
    *out = MU_TAKE(reservation);
    return MU_OK;
}

void mu_reservation_release(mu_reservation *reservation) {
    if (!reservation)
        return;
    mu_driver_stop(&reservation->driver);
    mu_connection_close(&reservation->connection);
    free(reservation);
}
