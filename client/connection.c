#include "client/connection.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "client/state.h"
#include "rpc/dial.h"
#include "services.h"
#include "tensor/locate.h"
#include "trust/key.h"

#define DEFAULT_TIMEOUT (10 * MU_SECOND)

/* The coordinator bounds each step of a load or a drain, so this is a last resort. */
#define VIGIL_TIMEOUT (24 * 3600 * MU_SECOND)
#define VIGIL_PAUSE (100 * MU_MILLISECOND)

static mu_status in_service_state(const char *name, mu_path *out) {
    return mu_path_format(out, MU_SERVICE_STATE "/%s", name);
}

static bool find_folder(mu_status (*locate)(const char *name, mu_path *out), const char *name,
                        mu_path *out) {
    return !mu_failed(locate(name, out)) && mu_credentials_exist(out->text);
}

static mu_status find_credentials(const mu_connect_options *options, mu_connection *out) {
    const char *token = options->token;
    const char *folder = options->credentials;
    if (!mu_text_is_set(token) && !mu_text_is_set(folder)) {
        token = getenv("MUSTER_TOKEN");
        folder = getenv("MUSTER_CREDENTIALS");
    }
    if (mu_text_is_set(token))
        return mu_credentials_from_token(token, &out->credentials);
    if (mu_text_is_set(folder))
        MU_TRY(mu_path_format(&out->folder, "%s", folder));
    if (mu_text_is_set(folder) ||
        find_folder(mu_path_in_user_config, MU_LOGIN_FOLDER, &out->folder) ||
        find_folder(mu_path_in_user_state, MU_LOCAL_ADMIN_FOLDER, &out->folder) ||
        find_folder(in_service_state, MU_LOCAL_ADMIN_FOLDER, &out->folder))
        return mu_credentials_load(out->folder.text, &out->credentials);
    return MU_ERROR(MU_UNAUTHENTICATED,
                    "no credentials: run 'muster login TOKEN', set MUSTER_CREDENTIALS, or start a "
                    "cluster on this machine with 'muster dev'");
}

mu_status mu_credentials_redirect(mu_credentials *credentials, const char *list) {
    if (!mu_text_is_set(list))
        return MU_OK;
    mu_strings_clear(&credentials->addresses);
    return mu_strings_split(&credentials->addresses, list, ",");
}

static mu_status dial(mu_connection *connection) {
    mu_channel_drop(&connection->channel);
    return mu_dial_wait(connection->engine, &connection->credentials, MU_DIAL_PROXY_FIRST,
                        mu_connection_deadline(connection), &connection->channel);
}

/* In another user's folder it would leave a file that they cannot read. */
static bool is_renewal_due(const mu_connection *connection) {
    struct stat folder;
    return *connection->folder.text && mu_unix_now() >= connection->credentials.renewal_due &&
           stat(connection->folder.text, &folder) == 0 && folder.st_uid == geteuid();
}

static mu_status renew(mu_connection *connection) {
    mu_credentials *credentials = &connection->credentials;
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_renew_reply *reply = NULL;
    MU_TRY(mu_key_public(credentials->key, &public_key));
    MU_TRY(mu_rpc_coordinator_renew_wait(connection->channel,
                                         &MU_PB(renew_request, .public_key = public_key),
                                         mu_connection_deadline(connection), &reply));
    MU_TRY(mu_credentials_replace(credentials, reply->certificate, NULL));
    return mu_file_replace(connection->folder.text, MU_CERTIFICATE_FILE, reply->certificate);
}

mu_status mu_connection_open(const mu_connect_options *options, mu_connection *out) {
    mu_credentials *credentials = &out->credentials;
    out->timeout = options->timeout_ms ? options->timeout_ms * MU_MILLISECOND : DEFAULT_TIMEOUT;
    MU_TRY(find_credentials(options, out));
    const char *address = options->address;
    MU_TRY(mu_credentials_redirect(credentials,
                                   mu_text_is_set(address) ? address : getenv("MUSTER_ADDRESS")));
    if (credentials->addresses.count == 0)
        MU_TRY(mu_strings_add(&credentials->addresses, "127.0.0.1"));
    MU_TRY(mu_engine_create(&out->engine));
    MU_TRY(dial(out));
    /* The old one serves meanwhile if it fails, as it does for an operator's own certificates. */
    if (is_renewal_due(out) && !mu_failed(renew(out)))
        MU_TRY(dial(out));
    mu_channel_be_patient(out->channel);
    return MU_OK;
}

mu_status mu_connection_open_beside(const mu_connection *model, mu_connection *out) {
    out->timeout = model->timeout;
    MU_TRY(mu_engine_create(&out->engine));
    MU_TRY(mu_channel_open_beside(model->channel, out->engine, &model->credentials, NULL, NULL,
                                  &out->channel));
    mu_channel_be_patient(out->channel);
    return MU_OK;
}

void mu_connection_close(mu_connection *connection) {
    mu_channel_drop(&connection->channel);
    mu_engine_drop(&connection->engine);
    mu_credentials_clear(&connection->credentials);
    *connection = (mu_connection){0};
}

void mu_connection_rest(const mu_connection *connection, mu_time span) {
    for (mu_time until = mu_now() + span; mu_now() < until;)
        mu_engine_step(connection->engine, until);
}

mu_status mu_connection_status(mu_connection *connection, mu_pb_status_reply **out) {
    return mu_rpc_coordinator_status_wait(connection->channel, &MU_PB(status_request),
                                          mu_connection_deadline(connection), out);
}

/* A long call, which may be made again to no harm. */
typedef struct vigil {
    mu_status (*start)(mu_channel *channel, struct vigil *self);
    bool ended;
    mu_status status;
} vigil;

/* Starts again whenever the coordinator has been away. */
static mu_status keep_vigil(mu_connection *connection, vigil *self) {
    do {
        *self = (vigil){.start = self->start};
        MU_TRY(mu_channel_wake(connection->channel, mu_connection_deadline(connection)));
        MU_TRY(self->start(connection->channel, self));
        while (!self->ended)
            mu_engine_step(connection->engine, MU_NEVER);
        if (self->status.code == MU_UNAVAILABLE)
            mu_connection_rest(connection, VIGIL_PAUSE);
    } while (self->status.code == MU_UNAVAILABLE);
    return self->status;
}

typedef struct model_load {
    vigil vigil;
    mu_pb_load_model_request request;
    const mu_model_options *options;
    mu_pb_model *model;
} model_load;

static void on_progress(void *context, mu_status status,
                        const mu_pb_load_model_progress *progress) {
    model_load *load = context;
    load->vigil.ended = !progress;
    if (!mu_failed(load->vigil.status))
        load->vigil.status = status;
    if (progress && load->options->progress)
        load->options->progress(load->options->context, progress->loaded_bytes,
                                progress->total_bytes);
    if (progress && progress->model && !load->model)
        load->vigil.status = MU_PB_CLONE(load->model, progress->model);
}

static mu_status start_load(mu_channel *channel, vigil *self) {
    model_load *load = MU_OWNER(self, model_load, vigil);
    return mu_rpc_coordinator_load_model_start(channel, &load->request, mu_now() + VIGIL_TIMEOUT,
                                               on_progress, load, NULL);
}

mu_status mu_connection_load_model(mu_connection *connection, const char *path,
                                   const mu_model_options *options, bool dry_run,
                                   mu_pb_model **out) {
    if (mu_text_is_set(options->name))
        MU_TRY(mu_name_check(options->name));
    /* A path that is not here may still mean something under the coordinator's folders. */
    mu_path resolved;
    if (!mu_failed(mu_locate_here(path, &resolved)))
        path = resolved.text;
    model_load load = {
        .vigil.start = start_load,
        .request =
            MU_PB(load_model_request, .path = (char *)path, .name = (char *)options->name,
                  .replicas = options->replicas, .quantize = options->quantize, .dry_run = dry_run),
        .options = options,
    };
    mu_status status = keep_vigil(connection, &load.vigil);
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = load.model;
    MU_TRY(status);
    *out = MU_TAKE(model);
    return *out ? MU_OK : MU_ERROR(MU_INTERNAL, "the load ended with no model");
}

mu_status mu_connection_unload_model(mu_connection *connection, const char *name) {
    MU_TRY(mu_name_check(name ? name : ""));
    MU_SCOPED(mu_pb_drop) mu_pb_unload_model_reply *reply = NULL;
    return mu_rpc_coordinator_unload_model_wait(connection->channel,
                                                &MU_PB(unload_model_request, .name = (char *)name),
                                                mu_connection_deadline(connection), &reply);
}

typedef struct drain {
    vigil vigil;
    const char *worker_id;
    void (*progress)(void *context, uint64_t moved, uint64_t total);
    void *context;
    uint64_t total;
} drain;

static void on_drained(void *context, mu_status status,
                       const mu_pb_drain_worker_progress *progress) {
    drain *self = context;
    self->vigil.ended = !progress;
    self->vigil.status = status;
    if (progress && self->progress && (self->total = MU_MAX(self->total, progress->bytes_left)) > 0)
        self->progress(self->context, self->total - progress->bytes_left, self->total);
}

static mu_status start_drain(mu_channel *channel, vigil *watch) {
    drain *self = MU_OWNER(watch, drain, vigil);
    return mu_rpc_coordinator_drain_worker_start(
        channel, &MU_PB(drain_worker_request, .id = (char *)self->worker_id),
        mu_now() + VIGIL_TIMEOUT, on_drained, self, NULL);
}

mu_status mu_connection_drain(mu_connection *connection, const char *worker_id,
                              void (*progress)(void *context, uint64_t moved, uint64_t total),
                              void *context) {
    drain self = {{.start = start_drain}, worker_id, progress, context, 0};
    return keep_vigil(connection, &self.vigil);
}

mu_status mu_connection_remove_member(mu_connection *connection, const char *id, bool force) {
    MU_SCOPED(mu_pb_drop) mu_pb_remove_member_reply *reply = NULL;
    return mu_rpc_coordinator_remove_member_wait(
        connection->channel, &MU_PB(remove_member_request, .id = (char *)id, .force = force),
        mu_connection_deadline(connection), &reply);
}

mu_status mu_enroll(mu_channel *channel, mu_time deadline, mu_credentials *credentials) {
    MU_SCOPED(mu_free_drop) char *key = NULL;
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_enroll_reply *reply = NULL;
    MU_TRY(mu_key_generate(&key));
    MU_TRY(mu_key_public(key, &public_key));
    MU_TRY(mu_rpc_coordinator_enroll_wait(channel, &MU_PB(enroll_request, .public_key = public_key),
                                          deadline, &reply));
    MU_TRY(mu_text_format(&credentials->certificate, "%s", reply->certificate));
    credentials->key = MU_TAKE(key);
    free(MU_TAKE(credentials->token));
    return mu_credentials_verify(credentials);
}
