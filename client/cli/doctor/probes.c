#include "client/cli/doctor/doctor.h"

#include "base/text.h"
#include "client/cli/command.h"
#include "services.h"

#define PATIENCE (3 * MU_SECOND)
#define PADDING_BYTES (768 * MU_KIB)

/* In bytes a second. A gigabit's wire carries 110 million, and Fast Ethernet 12. */
#define SLOW_SPEED 25e6

enum {
    SMALL_PINGS = 9,
    LARGE_PINGS = 5,
};

static mu_status greet(const mu_connection *connection, const mu_channel_target *target,
                       const mu_address *address) {
    MU_SCOPED(mu_channel_drop) mu_channel *channel = NULL;
    MU_TRY(mu_channel_open_to(connection->engine, &connection->credentials, target, address,
                              &channel));
    return mu_channel_reach(channel, mu_now() + PATIENCE);
}

/* Verifies the server by its address, as other tools do. If that fails, verifying it by `own_name`
 * shows whether the certificate was the reason. */
static mu_status check_name(const mu_connection *connection, const char *subject,
                            const char *own_name, const char *address, const char *remedy,
                            json_t *findings) {
    mu_address parsed;
    mu_channel_target by_address = {0};
    mu_channel_target by_name = {0};
    MU_TRY(mu_address_parse(address, 0, &parsed));
    MU_SET_TEXT(by_address.name, parsed.host);
    MU_SET_TEXT(by_name.name, own_name);
    if (!mu_failed(greet(connection, &by_address, &parsed)) ||
        mu_failed(greet(connection, &by_name, &parsed)))
        return MU_OK;
    return mu_doctor_note(
        findings, "name", subject, remedy,
        "its certificate does not name %s, so grpcurl and XGBoost refuse it there", parsed.host);
}

typedef struct echo {
    mu_status status;
    mu_time came;
} echo;

static void on_echo(void *context, mu_status status, const mu_pb_ping_reply *reply) {
    (void)reply;
    *(echo *)context = (echo){status, mu_now()};
}

/* The quickest of `count`. Waiting for a call in the usual way would send a health check first. */
static mu_status time_pings(mu_engine *engine, mu_channel *channel, const mu_pb_ping_request *ping,
                            int count, mu_time *out) {
    *out = MU_NEVER;
    for (int i = 0; i < count; i++) {
        mu_time started = mu_now();
        echo heard = {0};
        MU_TRY(mu_rpc_worker_ping_start(channel, ping, started + PATIENCE, on_echo, &heard, NULL));
        while (!heard.came)
            mu_engine_step(engine, MU_NEVER);
        MU_TRY(heard.status);
        *out = MU_MIN(*out, heard.came - started);
    }
    return MU_OK;
}

static mu_status check_link(mu_engine *engine, mu_channel *channel, const char *worker_id,
                            json_t *findings) {
    MU_SCOPED(mu_free_drop) uint8_t *padding = NULL;
    MU_TRY(MU_NEW_ARRAY(padding, PADDING_BYTES));
    mu_time small = 0;
    mu_time large = 0;
    const char *remedy =
        "run the model's host on the workers' own wired network, of a gigabit or more";
    mu_status timed = time_pings(engine, channel, &MU_PB(ping_request), SMALL_PINGS, &small);
    if (!mu_failed(timed))
        timed =
            time_pings(engine, channel, &MU_PB(ping_request, .padding = {PADDING_BYTES, padding}),
                       LARGE_PINGS, &large);
    if (mu_failed(timed))
        return mu_doctor_note(findings, "link", worker_id, remedy,
                              "the link from this machine is too slow to time: %s", timed.message);
    double speed = PADDING_BYTES / mu_seconds(MU_MAX(large - small, 1));
    if (small < MU_SLOW_ROUND_TRIP && speed >= SLOW_SPEED)
        return MU_OK;
    return mu_doctor_note(
        findings, "link", worker_id, remedy,
        "from this machine a round trip takes %.1f ms, and data goes at %.0f MB/s",
        mu_seconds(small) * 1000, speed / 1e6);
}

static mu_status probe_worker(const mu_connection *connection, const mu_pb_worker_info *worker,
                              json_t *findings) {
    MU_SCOPED(mu_channel_drop) mu_channel *channel = NULL;
    MU_TRY(mu_channel_open_beside(connection->channel, connection->engine, &connection->credentials,
                                  worker->id, worker->address, &channel));
    mu_status reached = mu_channel_reach(channel, mu_now() + PATIENCE);
    if (mu_failed(reached))
        return mu_doctor_note(findings, "address", worker->id,
                              "open that port in its firewall, or restart it with an --advertise "
                              "that clients reach too; until then, direct calls from here "
                              "and spread jobs fail",
                              "the coordinator reaches it, but this machine %s", reached.message);
    MU_TRY(check_name(connection, worker->id, mu_worker_name(worker->id).text, worker->address,
                      "add that to its certificate's alternative names", findings));
    return check_link(connection->engine, channel, worker->id, findings);
}

mu_status mu_doctor_probe(const mu_connection *connection, const mu_pb_status_reply *status,
                          json_t *findings) {
    MU_TRY(check_name(connection, "the coordinator", MU_COORDINATOR_NAME,
                      mu_channel_address(connection->channel),
                      "restart it with that as a --san, or with --tls-dir, add it to the "
                      "certificate's alternative names",
                      findings));
    for (size_t i = 0; i < status->n_workers; i++)
        if (mu_worker_is_serving(status->workers[i]))
            MU_TRY(probe_worker(connection, status->workers[i], findings));
    return MU_OK;
}
