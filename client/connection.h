/* A caller's connection to the coordinator, with an engine of its own that the caller steps. */
#ifndef MU_CLIENT_CONNECTION_H
#define MU_CLIENT_CONNECTION_H

#include <muster/client.h>

#include "base/path.h"
#include "rpc/channel.h"

/* Under the user's configuration folder, and under their state folder. */
#define MU_LOGIN_FOLDER "login"
#define MU_LOCAL_ADMIN_FOLDER "admin"

/* Zeroed is closed. */
typedef struct mu_connection {
    mu_engine *engine;
    mu_credentials credentials;
    mu_path folder; /* that they came from, or "" for a token */
    mu_channel *channel;
    mu_time timeout;
} mu_connection;

/* Finds credentials as mu_connect says, and renews a certificate that is due. Close `out` after a
 * failure too. */
MU_MUST_USE mu_status mu_connection_open(const mu_connect_options *options, mu_connection *out);

/* A second one to the same coordinator. `model` is only read, and may be in use on another thread.
 */
MU_MUST_USE mu_status mu_connection_open_beside(const mu_connection *model, mu_connection *out);
void mu_connection_close(mu_connection *connection);

/* For a short call that starts now. */
static inline mu_time mu_connection_deadline(const mu_connection *connection) {
    return mu_now() + connection->timeout;
}

/* Waits, and steps the engine meanwhile. */
void mu_connection_rest(const mu_connection *connection, mu_time span);

/* mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_connection_status(mu_connection *connection, mu_pb_status_reply **out);

/* Waits for a model to load, or with `dry_run` only for its plan. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_connection_load_model(mu_connection *connection, const char *path,
                                               const mu_model_options *options, bool dry_run,
                                               mu_pb_model **out);

MU_MUST_USE mu_status mu_connection_unload_model(mu_connection *connection, const char *name);

/* Waits for a worker to be empty. `progress`, which may be NULL, gets the bytes moved and all. */
MU_MUST_USE mu_status mu_connection_drain(mu_connection *connection, const char *worker_id,
                                          void (*progress)(void *context, uint64_t moved,
                                                           uint64_t total),
                                          void *context);

MU_MUST_USE mu_status mu_connection_remove_member(mu_connection *connection, const char *id,
                                                  bool force);

/* Trades the token in `credentials` for a certificate, over a channel opened with them. The key is
 * made here and stays here. */
MU_MUST_USE mu_status mu_enroll(mu_channel *channel, mu_time deadline, mu_credentials *credentials);

/* Puts the addresses in `list`, which has commas between them, in place of the credentials' own.
 * An empty or NULL list changes nothing. */
MU_MUST_USE mu_status mu_credentials_redirect(mu_credentials *credentials, const char *list);

#endif
