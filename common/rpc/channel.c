#include "rpc/channel_private.h"

#include <string.h>

#include "base/text.h"
#include "rpc/method.h"

static grpc_channel *connect_lazily(const char *address, const mu_credentials *credentials,
                                    const char *peer_name) {
    grpc_arg settings[] = {
        {GRPC_ARG_STRING, GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, {.string = (char *)peer_name}},
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MU_MAX_MESSAGE_BYTES),
        /* A new channel must not inherit another's dead connection. */
        MU_GRPC_INTEGER(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        /* http_proxy would apply even to the machine next door. */
        MU_GRPC_INTEGER(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        MU_GRPC_INTEGER(GRPC_ARG_ENABLE_RETRIES, 0),
        MU_GRPC_INTEGER(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        MU_GRPC_INTEGER(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, MU_KEEPALIVE_MS),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, MU_KEEPALIVE_MS),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
    };
    grpc_ssl_pem_key_cert_pair own = {credentials->key, credentials->certificate};
    grpc_channel_credentials *tls =
        grpc_ssl_credentials_create(credentials->ca, own.cert_chain ? &own : NULL, NULL, NULL);
    char target[sizeof(mu_address_text) + 8] = "dns:///";
    mu_text_append(target, sizeof target, "%s", address);
    grpc_channel *channel =
        grpc_channel_create(target, tls, &(grpc_channel_args){MU_COUNT(settings), settings});
    grpc_channel_credentials_release(tls);
    return channel;
}

mu_status mu_channel_open(mu_engine *engine, const mu_credentials *credentials,
                          const char *worker_id, const char *address, mu_channel **out) {
    mu_address parsed;
    MU_TRY(mu_address_parse(address, worker_id ? MU_WORKER_PORT : MU_COORDINATOR_PORT, &parsed));
    MU_SCOPED(mu_free_drop) mu_channel *channel = NULL;
    MU_TRY(MU_NEW(channel));
    if (!credentials->certificate && credentials->token)
        MU_TRY(mu_text_format(&channel->authorization, MU_BEARER "%s", credentials->token));
    if (worker_id)
        mu_text_append(channel->peer, sizeof channel->peer, "worker %s", worker_id);
    else
        MU_SET_TEXT(channel->peer, "the coordinator");
    channel->engine = engine;
    channel->address = mu_address_format(&parsed);
    channel->core =
        connect_lazily(channel->address.text, credentials,
                       worker_id ? mu_worker_name(worker_id).text : MU_COORDINATOR_NAME);
    mu_list_init(&channel->calls);
    *out = MU_TAKE(channel);
    return MU_OK;
}

mu_status mu_channel_open_beside(const mu_channel *model, mu_engine *engine,
                                 const mu_credentials *credentials, const char *worker_id,
                                 const char *address, mu_channel **out) {
    return mu_channel_open(engine, credentials, worker_id, address ? address : model->address.text,
                           out);
}

void mu_channel_close(mu_channel *channel) {
    mu_channel_abandon_calls(channel);
    grpc_channel_destroy(channel->core);
    free(channel->authorization);
    free(channel);
}

const char *mu_channel_address(const mu_channel *channel) {
    return channel->address.text;
}

mu_status mu_channel_explain(const mu_channel *channel, mu_status failure, mu_time waited) {
    static const struct {
        const char *symptom;
        mu_code code;
        const char *cause;
    } causes[] = {
        {"certificate verify failed", MU_UNAUTHENTICATED,
         "its certificate is not from the CA in this token or credential, which must be for "
         "another cluster"},
        {"is not in peer certificate", MU_UNAVAILABLE, "another member answers there"},
        {"Connection refused", MU_UNAVAILABLE, "connection refused"},
        {"DNS resolution failed", MU_UNAVAILABLE, "the name does not resolve"},
        {"wrong version number", MU_UNAVAILABLE, "what answers there does not speak TLS"},
        {"Socket closed", MU_UNAVAILABLE, "the connection was closed"},
        {"Connection reset", MU_UNAVAILABLE, "the connection was reset"},
    };
    const char *peer = channel->peer;
    const char *address = channel->address.text;
    if (failure.code == MU_DEADLINE_EXCEEDED)
        return MU_ERROR(failure.code, "%s at %s did not answer within %.3g s", peer, address,
                        mu_seconds(waited));
    if (failure.code != MU_UNAVAILABLE && failure.code != MU_CANCELLED &&
        failure.code != MU_UNKNOWN)
        return failure;
    for (size_t i = 0; i < MU_COUNT(causes); i++)
        if (strcasestr(failure.message, causes[i].symptom))
            return MU_ERROR(causes[i].code, "cannot reach %s at %s: %s", peer, address,
                            causes[i].cause);
    return MU_ERROR(MU_UNAVAILABLE, "cannot reach %s at %s: %s", peer, address, failure.message);
}
