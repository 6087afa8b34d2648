#include "rpc/channel_private.h"

#include <string.h>

#include "base/text.h"
#include "rpc/method.h"

#define STRANGER                                                                                 \
    "its certificate is not from the CA in this token or credential, which must be for another " \
    "cluster"
#define NO_ROUTE "there is no route"
#define PROXY_REFUSAL "HTTP proxy returned response code "

#define STRING_SETTING(key, text) \
    {                             \
        GRPC_ARG_STRING, (key), { \
            .string = (text)      \
        }                         \
    }

static grpc_channel *connect_lazily(mu_channel *channel) {
    int ping_ms = mu_ping_interval_ms(channel->target.keepalive);
    grpc_arg settings[] = {
        STRING_SETTING(GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, channel->target.name),
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MU_MAX_MESSAGE_BYTES),
        /* A new channel must not inherit another's dead connection. */
        MU_GRPC_INTEGER(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        MU_GRPC_INTEGER(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        MU_GRPC_INTEGER(GRPC_ARG_ENABLE_RETRIES, 0),
        MU_GRPC_INTEGER(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        MU_GRPC_INTEGER(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_BDP_PROBE, !channel->target.light),
        /* What gRPC itself makes of grpc.http_proxy. Given that, it would first read no_proxy its
         * own way, in which "0.1" covers 10.0.0.1, and would refuse an '@' in a password. */
        STRING_SETTING("grpc.http_connect_server", channel->address.text),
        STRING_SETTING("grpc.http_connect_headers", channel->proxy.header),
    };
    const mu_proxy *proxy = &channel->proxy;
    size_t count = MU_COUNT(settings) - !proxy->variable - !proxy->header;
    char target[sizeof(mu_address_text) + 8] = "dns:///";
    mu_text_append(target, sizeof target, "%s",
                   proxy->variable ? proxy->address.text : channel->address.text);
    return grpc_channel_create(target, channel->tls, &(grpc_channel_args){count, settings});
}

static grpc_channel_credentials *create_tls(const mu_credentials *credentials, mu_linger *linger) {
    grpc_ssl_pem_key_cert_pair own = {credentials->key, credentials->certificate};
    verify_peer_options hooks = mu_linger_hooks(linger);
    return grpc_ssl_credentials_create(credentials->ca, own.cert_chain ? &own : NULL, &hooks, NULL);
}

mu_status mu_channel_open_through(const mu_proxy *proxy, mu_engine *engine,
                                  const mu_credentials *credentials,
                                  const mu_channel_target *target, const mu_address *address,
                                  mu_channel **out) {
    MU_SCOPED(mu_free_drop) char *authorization = NULL;
    MU_SCOPED(mu_free_drop) char *header = NULL;
    if (!credentials->certificate && credentials->token)
        MU_TRY(mu_text_format(&authorization, MU_BEARER "%s", credentials->token));
    if (proxy->header)
        MU_TRY(mu_text_format(&header, "%s", proxy->header));
    MU_SCOPED(mu_blob_drop) mu_linger *linger = NULL;
    MU_TRY(mu_linger_create(&linger));
    mu_channel *channel = NULL;
    MU_TRY(MU_NEW(channel));
    *channel = (mu_channel){
        .engine = engine,
        .tls = create_tls(credentials, linger),
        .linger = mu_blob_share(linger),
        .keyring = credentials->keyring,
        .certificate_version = MU_KEYRING_FIRST_VERSION,
        .target = *target,
        .address = mu_address_format(address),
        .proxy = {proxy->variable, proxy->address, MU_TAKE(header)},
        .authorization = MU_TAKE(authorization),
    };
    channel->core = connect_lazily(channel);
    mu_list_init(&channel->calls);
    *out = channel;
    return MU_OK;
}

mu_status mu_channel_open_to(mu_engine *engine, const mu_credentials *credentials,
                             const mu_channel_target *target, const mu_address *address,
                             mu_channel **out) {
    return mu_channel_open_through(&(mu_proxy){0}, engine, credentials, target, address, out);
}

mu_channel_target mu_channel_target_of(const char *worker_id) {
    if (!mu_text_is_set(worker_id))
        return (mu_channel_target){MU_COORDINATOR_NAME, .title = "the coordinator"};
    mu_channel_target target = {0};
    MU_SET_TEXT(target.name, mu_worker_name(worker_id).text);
    mu_text_append(target.title, sizeof target.title, "worker %s", worker_id);
    return target;
}

static mu_status parse_address(const char *worker_id, const char *text, mu_address *out) {
    return mu_address_parse(text, worker_id ? MU_WORKER_PORT : MU_COORDINATOR_PORT, out);
}

mu_status mu_channel_open(mu_engine *engine, const mu_credentials *credentials,
                          const char *worker_id, const char *address, mu_channel **out) {
    mu_address parsed;
    MU_TRY(parse_address(worker_id, address, &parsed));
    mu_channel_target target = mu_channel_target_of(worker_id);
    return mu_channel_open_to(engine, credentials, &target, &parsed, out);
}

mu_status mu_channel_open_beside(const mu_channel *model, mu_engine *engine,
                                 const mu_credentials *credentials, const char *worker_id,
                                 const char *address, mu_channel **out) {
    mu_address parsed;
    MU_TRY(parse_address(worker_id, address ? address : model->address.text, &parsed));
    bool exempt = model->proxy.variable && address && mu_proxy_exempts(&parsed);
    mu_channel_target target = mu_channel_target_of(worker_id);
    return mu_channel_open_through(exempt ? &(mu_proxy){0} : &model->proxy, engine, credentials,
                                   &target, &parsed, out);
}

static void disconnect(const mu_channel *channel, grpc_channel **core) {
    mu_linger_destroy_channel(channel->linger, channel->engine, MU_TAKE(*core));
}

void mu_channel_renew(mu_channel *channel) {
    disconnect(channel, &channel->core);
    channel->core = connect_lazily(channel);
}

mu_status mu_channel_follow_keyring(mu_channel *channel) {
    if (!channel->keyring)
        return MU_OK;
    uint64_t version = mu_keyring_version(channel->keyring);
    if (version != channel->certificate_version) {
        MU_SCOPED(mu_credentials_clear) mu_credentials newest = {0};
        MU_TRY(mu_keyring_read(channel->keyring, &newest));
        channel->certificate_version = version;
        grpc_channel_credentials_release(channel->tls);
        channel->tls = create_tls(&newest, channel->linger);
        /* Destroying it now would fail the calls that still wait for its connection. */
        disconnect(channel, &channel->former);
        channel->former = channel->core;
        channel->core = connect_lazily(channel);
    }
    if (mu_list_is_empty(&channel->calls))
        disconnect(channel, &channel->former);
    return MU_OK;
}

void mu_channel_close(mu_channel *channel) {
    mu_channel_abandon_calls(channel);
    disconnect(channel, &channel->former);
    disconnect(channel, &channel->core);
    grpc_channel_credentials_release(channel->tls);
    mu_blob_release(channel->linger);
    mu_proxy_clear(&channel->proxy);
    free(channel->authorization);
    free(channel);
}

void mu_channel_be_patient(mu_channel *channel) {
    channel->patient = true;
}

const char *mu_channel_address(const mu_channel *channel) {
    return channel->address.text;
}

/* What gRPC's own message contains, and what that means. */
static const struct {
    const char *symptom;
    mu_code code;
    const char *cause;
    const char *proxied_cause; /* NULL if a proxy makes no difference */
} causes[] = {
    {"certificate verify failed", MU_UNAUTHENTICATED, STRANGER,
     STRANGER ", unless the proxy intercepts TLS"},
    {"is not in peer certificate", MU_UNAVAILABLE, "another member answers there", NULL},
    {"Connection refused", MU_UNAVAILABLE, "connection refused",
     "the proxy refused the connection"},
    {"Network is unreachable", MU_UNAVAILABLE, NO_ROUTE, NO_ROUTE " to the proxy"},
    {"No route to host", MU_UNAVAILABLE, NO_ROUTE, NO_ROUTE " to the proxy"},
    {"DNS resolution failed", MU_UNAVAILABLE, "the name does not resolve",
     "the proxy's name does not resolve"},
    {"wrong version number", MU_UNAVAILABLE, "what answers there does not speak TLS", NULL},
    {"Socket closed", MU_UNAVAILABLE, "the connection was closed", NULL},
    {"Connection reset", MU_UNAVAILABLE, "the connection was reset", NULL},
};

static const char *meaning_of_http_status(long status) {
    if (status == 401 || status == 407)
        return "it wants a valid user name and password";
    return status == 403 ? "it forbids that host or port" : "it could not connect";
}

mu_status mu_channel_explain(const mu_channel *channel, mu_status failure, mu_time waited) {
    const mu_proxy *proxy = &channel->proxy;
    char peer[sizeof failure.message] = "";
    mu_text_append(peer, sizeof peer, "%s at %s", channel->target.title, channel->address.text);
    if (proxy->variable)
        mu_text_append(peer, sizeof peer, " through the proxy %s (%s)", proxy->address.text,
                       proxy->variable);
    if (failure.code == MU_DEADLINE_EXCEEDED)
        return MU_ERROR(failure.code, "%s did not answer within %.3g s", peer, mu_seconds(waited));
    if (failure.code != MU_UNAVAILABLE && failure.code != MU_CANCELLED &&
        failure.code != MU_UNKNOWN)
        return failure;
    const char *refusal = strstr(failure.message, PROXY_REFUSAL);
    if (refusal) {
        long status = strtol(refusal + strlen(PROXY_REFUSAL), NULL, 10);
        return MU_ERROR(MU_UNAVAILABLE, "cannot reach %s: the proxy answered %ld: %s", peer, status,
                        meaning_of_http_status(status));
    }
    for (size_t i = 0; i < MU_COUNT(causes); i++)
        if (strcasestr(failure.message, causes[i].symptom))
            return MU_ERROR(causes[i].code, "cannot reach %s: %s", peer,
                            proxy->variable && causes[i].proxied_cause ? causes[i].proxied_cause
                                                                       : causes[i].cause);
    return MU_ERROR(MU_UNAVAILABLE, "cannot reach %s: %s", peer, failure.message);
}
