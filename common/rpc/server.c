#include "rpc/server_private.h"

#include "base/lock.h"
#include "base/machine.h"
#include "rpc/protocol.h"
#include "services.h"

#define EVICTION_INTERVAL MU_SECOND

enum {
    MAX_CALLS_PER_CONNECTION = 1024
};

static mu_status keep_credentials(mu_server *server, const mu_credentials *credentials) {
    if (!credentials->certificate)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a server needs a certificate");
    server->keyring = credentials->keyring;
    if (server->keyring)
        return MU_OK;
    mu_credentials borrowed = *credentials;
    MU_TRY(mu_keyring_create(&borrowed, &server->own_keyring));
    server->keyring = server->own_keyring;
    return MU_OK;
}

/* gRPC asks before each handshake, from any of its threads. */
static grpc_ssl_certificate_config_reload_status
fetch_certificate(void *context, grpc_ssl_server_certificate_config **out) {
    mu_server *server = context;
    MU_SCOPED(mu_credentials_clear) mu_credentials newest = {0};
    MU_LOCKED(&server->lock);
    uint64_t version = mu_keyring_version(server->keyring);
    if (version == server->certificate_version)
        return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    if (mu_failed(mu_keyring_read(server->keyring, &newest)))
        return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_FAIL;
    server->certificate_version = version;
    *out = grpc_ssl_server_certificate_config_create(
        newest.ca, &(grpc_ssl_pem_key_cert_pair){newest.key, newest.certificate}, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

/* TLS proves that a caller holds its certificate's key, and the gate verifies the certificate
 * for each call. A caller refused in the handshake would learn only that the socket closed. */
static grpc_server_credentials *create_tls(mu_server *server) {
    grpc_ssl_client_certificate_request_type wanted =
        server->gate ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY
                     : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(wanted, fetch_certificate,
                                                                        server));
}

static mu_status listen_on(mu_server *server, const mu_address *address, bool plaintext) {
    /* gRPC does not say why it cannot listen. */
    MU_TRY(mu_address_check_free(address));
    grpc_server_credentials *security =
        plaintext ? grpc_insecure_server_credentials_create() : create_tls(server);
    mu_address_text text = mu_address_format(address);
    server->port = (uint16_t)grpc_server_add_http2_port(server->core, text.text, security);
    grpc_server_credentials_release(security);
    if (server->port == 0)
        return MU_ERROR(MU_FAILED_PRECONDITION, "cannot listen on %s", text.text);
    return MU_OK;
}

static mu_status list_methods(mu_server *server, const mu_server_options *options) {
    const mu_service *offered[MU_SERVER_SERVICES] = {
        options->services[0], options->services[1], &mu_rpc_health_v1_health,
        &mu_rpc_reflection_v1_server_reflection, &mu_rpc_reflection_v1alpha_server_reflection};
    size_t capacity = 0;
    for (size_t i = 0; i < MU_SERVER_SERVICES; i++) {
        const mu_service *service = offered[i];
        if (!service)
            continue;
        server->services[server->service_count++] = service;
        MU_TRY(
            MU_RESERVE(server->bindings, capacity, server->binding_count + service->method_count));
        for (size_t j = 0; j < service->method_count; j++)
            server->bindings[server->binding_count++] = (mu_binding){.method = service->methods[j]};
    }
    return MU_NEW_ARRAY(server->endings, server->binding_count);
}

MU_DEFINE_DROP(grpc_resource_quota, grpc_resource_quota_unref);

/* gRPC gathers a message whole before it shows any of it, so only gRPC can bound those that never
 * end. Decoding copies one, so a message that is past this share could not have been served. */
static grpc_resource_quota *create_quota(void) {
    grpc_resource_quota *quota = grpc_resource_quota_create(NULL);
    grpc_resource_quota_resize(quota, mu_machine_memory() / 2);
    return quota;
}

static grpc_server *create_core(const mu_server_options *options) {
    size_t max_message_bytes =
        options->max_message_bytes ? options->max_message_bytes : MU_MAX_MESSAGE_BYTES;
    int ping_ms = mu_ping_interval_ms(options->keepalive);
    MU_SCOPED(grpc_resource_quota_drop) grpc_resource_quota *quota = create_quota();
    grpc_arg settings[] = {
        {.type = GRPC_ARG_POINTER,
         .key = GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)max_message_bytes),
        MU_GRPC_INTEGER(GRPC_ARG_MAX_CONCURRENT_STREAMS, MAX_CALLS_PER_CONNECTION),
        MU_GRPC_INTEGER(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                        MU_HANDSHAKE_TIMEOUT / MU_MILLISECOND),
        /* Two servers would silently share a port. */
        MU_GRPC_INTEGER(GRPC_ARG_ALLOW_REUSEPORT, 0),
        /* A small message could unpack to any size. */
        MU_GRPC_INTEGER(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET,
                        1 << GRPC_COMPRESS_NONE),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000),
    };
    return grpc_server_create(&(grpc_channel_args){MU_COUNT(settings), settings}, NULL);
}

static void add_lane(mu_server *server, mu_engine *engine) {
    mu_lane *lane = &server->lanes[server->lane_count++];
    *lane = (mu_lane){.server = server, .engine = engine};
    mu_list_init(&lane->calls);
    mu_list_init(&lane->loiterers);
    grpc_server_register_completion_queue(server->core, mu_engine_queue(engine), NULL);
}

mu_status mu_server_create(mu_engine *engine, const mu_server_options *options, mu_server **out) {
    bool gated = !options->plaintext && !options->ungated;
    if (gated && !options->gate)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a server needs a gate");
    MU_SCOPED(mu_server_drop) mu_server *server = NULL;
    MU_TRY(MU_NEW(server));
    *server = (mu_server){
        .engine = engine,
        .core = create_core(options),
        .gate = gated ? options->gate : NULL,
        .log = options->log,
        .tls_only = options->tls_only,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    add_lane(server, engine);
    if (options->bulk)
        add_lane(server, options->bulk);
    MU_TRY(list_methods(server, options));
    MU_TRY(mu_acceptors_create(server));
    mu_health_serve(server);
    mu_reflection_serve(server);
    if (!options->plaintext)
        MU_TRY(keep_credentials(server, options->credentials));
    MU_TRY(listen_on(server, &options->listen, options->plaintext));
    *out = MU_TAKE(server);
    return MU_OK;
}

void mu_server_bind(mu_server *server, const mu_method *method, mu_any_function handler,
                    void *context) {
    for (size_t i = 0; i < server->binding_count; i++)
        if (server->bindings[i].method == method)
            server->bindings[i] = (mu_binding){method, handler, context};
}

uint16_t mu_server_port(const mu_server *server) {
    return server->port;
}

void mu_server_count_calls(const mu_server *server, mu_call_counter count, void *context) {
    for (size_t i = 0; i < server->binding_count; i++)
        for (size_t code = 0; code < MU_CODES; code++)
            if (server->endings[i].by_code[code] > 0)
                count(context, server->bindings[i].method, (mu_code)code,
                      server->endings[i].by_code[code]);
}

void mu_server_evict(mu_server *server) {
    mu_lane_evict(&server->lanes[0]);
}

static void evict_regularly(mu_timer *timer) {
    mu_lane *lane = MU_OWNER(timer, mu_lane, eviction);
    if (lane == lane->server->lanes)
        lane->server->refusals = 0;
    mu_lane_evict(lane);
    mu_timer_set(lane->engine, timer, mu_now() + EVICTION_INTERVAL);
}

mu_status mu_server_start(mu_server *server) {
    for (size_t i = 0; i < server->binding_count; i++)
        if (!server->bindings[i].handler)
            return MU_ERROR(MU_INTERNAL, "%s has no handler", server->bindings[i].method->path);
    grpc_server_start(server->core);
    server->started = true;
    mu_acceptors_start(server);
    for (size_t i = 0; i < server->lane_count; i++) {
        server->lanes[i].eviction.fire = evict_regularly;
        evict_regularly(&server->lanes[i].eviction);
    }
    return MU_OK;
}

static void on_shut_down(mu_operation *operation, bool succeeded) {
    (void)operation, (void)succeeded;
}

void mu_server_stop_listening(mu_server *server) {
    if (server->deaf)
        return;
    server->deaf = true;
    server->shutdown.done = on_shut_down;
    grpc_server_shutdown_and_notify(server->core, mu_engine_queue(server->engine),
                                    mu_operation_begin(server->engine, &server->shutdown));
}

static void step(const mu_server *server, mu_time deadline) {
    if (server->lane_count > 1)
        mu_engine_step_both(server->engine, server->lanes[1].engine);
    else
        mu_engine_step(server->engine, deadline);
}

void mu_server_close(mu_server *server, mu_time deadline) {
    if (server->closing)
        return;
    server->closing = true;
    /* gRPC releases a port only once it has served on it. */
    if (!server->started)
        grpc_server_start(server->core);
    for (size_t i = 0; i < server->lane_count; i++) {
        mu_timer_cancel(&server->lanes[i].eviction);
        mu_lane_wind_down(&server->lanes[i]);
    }
    for (size_t i = 0; i < server->lane_count; i++)
        while (mu_lane_is_busy(&server->lanes[i]) && mu_now() < deadline)
            step(server, deadline);
    mu_server_stop_listening(server);
    grpc_server_cancel_all_calls(server->core);
}

void mu_server_destroy(mu_server *server) {
    mu_server_close(server, 0);
    while (server->shutdown.pending || mu_acceptors_are_pending(server) || server->calls > 0)
        step(server, MU_NEVER);
    grpc_server_destroy(server->core);
    for (size_t i = 0; i < server->lane_count; i++)
        mu_index_clear(&server->lanes[i].tabs);
    mu_keyring_drop(&server->own_keyring);
    pthread_mutex_destroy(&server->lock);
    free(server->acceptors);
    free(server->bindings);
    free(server->endings);
    free(server);
}
