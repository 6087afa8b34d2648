#include "rpc/server_private.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "services.h"

#define EVICTION_INTERVAL MU_SECOND

/* In each such interval, so that strangers cannot flood the log. */
#define LOGGED_REFUSALS 10

enum {
    MAX_CALLS_PER_CONNECTION = 1024,
    HANDSHAKE_TIMEOUT_MS = 20000
};

MU_DEFINE_DROP(grpc_auth_context, grpc_auth_context_release);

mu_status mu_server_set_credentials(mu_server *server, const mu_credentials *credentials) {
    if (!credentials->certificate)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a server needs a certificate");
    grpc_ssl_pem_key_cert_pair own = {credentials->key, credentials->certificate};
    pthread_mutex_lock(&server->lock);
    grpc_ssl_server_certificate_config_destroy(server->next_certificate);
    server->next_certificate = grpc_ssl_server_certificate_config_create(credentials->ca, &own, 1);
    pthread_mutex_unlock(&server->lock);
    return MU_OK;
}

static grpc_ssl_certificate_config_reload_status
fetch_certificate(void *context, grpc_ssl_server_certificate_config **out) {
    mu_server *server = context;
    pthread_mutex_lock(&server->lock);
    *out = MU_TAKE(server->next_certificate);
    pthread_mutex_unlock(&server->lock);
    return *out ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW
                : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
}

static mu_status listen_on(mu_server *server, const mu_address *address) {
    /* gRPC does not say why it cannot listen. */
    MU_TRY(mu_address_check_free(address));
    /* TLS proves that a caller holds its certificate's key, and the gate verifies the certificate
     * for each call. A caller refused in the handshake would learn only that the socket closed. */
    grpc_server_credentials *tls = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY, fetch_certificate, server));
    mu_address_text text = mu_address_format(address);
    server->port = (uint16_t)grpc_server_add_http2_port(server->core, text.text, tls);
    grpc_server_credentials_release(tls);
    if (server->port == 0)
        return MU_ERROR(MU_FAILED_PRECONDITION, "cannot listen on %s", text.text);
    return MU_OK;
}

static mu_status list_methods(mu_server *server) {
    size_t capacity = 0;
    for (size_t i = 0; i < MU_SERVER_SERVICES; i++) {
        const mu_service *service = server->services[i];
        MU_TRY(
            MU_RESERVE(server->bindings, capacity, server->binding_count + service->method_count));
        for (size_t j = 0; j < service->method_count; j++)
            server->bindings[server->binding_count++] = (mu_binding){.method = service->methods[j]};
    }
    return MU_OK;
}

static grpc_server *create_core(void) {
    grpc_arg settings[] = {
        MU_GRPC_INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, MU_MAX_MESSAGE_BYTES),
        MU_GRPC_INTEGER(GRPC_ARG_MAX_CONCURRENT_STREAMS, MAX_CALLS_PER_CONNECTION),
        MU_GRPC_INTEGER(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, HANDSHAKE_TIMEOUT_MS),
        /* Two servers would silently share a port. */
        MU_GRPC_INTEGER(GRPC_ARG_ALLOW_REUSEPORT, 0),
        /* A small message could unpack to any size. */
        MU_GRPC_INTEGER(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET,
                        1 << GRPC_COMPRESS_NONE),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, MU_KEEPALIVE_MS),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, MU_KEEPALIVE_MS),
        MU_GRPC_INTEGER(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
        MU_GRPC_INTEGER(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000),
    };
    return grpc_server_create(&(grpc_channel_args){MU_COUNT(settings), settings}, NULL);
}

mu_status mu_server_create(mu_engine *engine, const mu_server_options *options, mu_server **out) {
    MU_SCOPED(mu_server_drop) mu_server *server = NULL;
    MU_TRY(MU_NEW(server));
    *server = (mu_server){
        .engine = engine,
        .core = create_core(),
        .gate = options->gate,
        .log = options->log,
        .services = {options->service, &mu_rpc_health_v1_health,
                     &mu_rpc_reflection_v1_server_reflection,
                     &mu_rpc_reflection_v1alpha_server_reflection},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    mu_list_init(&server->calls);
    grpc_server_register_completion_queue(server->core, mu_engine_queue(engine), NULL);
    MU_TRY(list_methods(server));
    mu_health_serve(server);
    mu_reflection_serve(server);
    MU_TRY(mu_server_set_credentials(server, options->credentials));
    MU_TRY(listen_on(server, &options->listen));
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

static mu_status find_binding(const mu_server *server, grpc_slice path, const mu_binding **out) {
    for (size_t i = 0; i < server->binding_count; i++) {
        if (grpc_slice_str_cmp(path, server->bindings[i].method->path) == 0) {
            *out = &server->bindings[i];
            return MU_OK;
        }
    }
    return MU_ERROR(MU_UNIMPLEMENTED, "this is a %s of Muster " MU_VERSION ", which has no %.*s",
                    server->services[0]->name, MU_SLICE_TEXT(path));
}

static mu_status admit_bearer(const mu_server *server, grpc_slice header, mu_identity *caller) {
    MU_SCOPED(mu_free_drop) char *value = NULL;
    MU_TRY(mu_text_format(&value, "%.*s", MU_SLICE_TEXT(header)));
    if (strncasecmp(value, MU_BEARER, strlen(MU_BEARER)) != 0)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the header must be '" MU_AUTHORIZATION ": " MU_BEARER "TOKEN'");
    char *token = value + strlen(MU_BEARER);
    mu_text_trim(token);
    return mu_gate_admit_token(server->gate, token, mu_unix_now(), caller);
}

static const char *peer_property(const grpc_auth_context *peer, const char *name) {
    grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(peer, name);
    const grpc_auth_property *property = grpc_auth_property_iterator_next(&found);
    return property ? property->value : "";
}

static mu_status admit_certificate(const mu_server *server, mu_identity *caller) {
    MU_SCOPED(grpc_auth_context_drop)
    grpc_auth_context *peer = grpc_call_auth_context(server->accepted);
    const char *leaf = peer ? peer_property(peer, GRPC_X509_PEM_CERT_PROPERTY_NAME) : "";
    if (!*leaf)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "no identity: present a certificate from 'muster login', or a token in the "
                        "header '" MU_AUTHORIZATION ": " MU_BEARER "TOKEN'");
    MU_SCOPED(mu_free_drop) char *chain = NULL;
    MU_TRY(mu_text_format(&chain, "%s\n%s", leaf,
                          peer_property(peer, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME)));
    return mu_gate_admit_certificate(server->gate, chain, mu_unix_now(), caller);
}

static mu_status admit(const mu_server *server, const grpc_slice *bearer,
                       const mu_binding **binding, mu_identity *caller) {
    MU_TRY(find_binding(server, server->accepted_details.method, binding));
    const mu_method *method = (*binding)->method;
    if (method->access.anyone)
        return MU_OK;
    MU_TRY(bearer ? admit_bearer(server, *bearer, caller) : admit_certificate(server, caller));
    return mu_within(mu_identity_check_access(caller, method->access), "%s",
                     strrchr(method->path, '/') + 1);
}

static void serve_accepted(mu_server *server) {
    const grpc_slice *bearer = mu_metadata_find(&server->accepted_headers, MU_AUTHORIZATION);
    const mu_binding *binding = NULL;
    mu_identity caller = {0};
    mu_status verdict = admit(server, bearer, &binding, &caller);
    if (mu_failed(verdict) && server->refusals++ < LOGGED_REFUSALS) {
        char *peer = grpc_call_get_peer(server->accepted);
        mu_log_write(&server->log, MU_LOG_INFO, "refused a call from %s: %s", peer,
                     verdict.message);
        gpr_free(peer);
    }
    mu_served_call_begin(server, server->accepted, binding, &caller, bearer != NULL,
                         mu_time_from_grpc(server->accepted_details.deadline), verdict);
}

static void accept_next(mu_server *server) {
    grpc_call_details_init(&server->accepted_details);
    grpc_metadata_array_init(&server->accepted_headers);
    grpc_completion_queue *queue = mu_engine_queue(server->engine);
    grpc_server_request_call(server->core, &server->accepted, &server->accepted_details,
                             &server->accepted_headers, queue, queue,
                             mu_operation_begin(server->engine, &server->accepting));
}

static void on_accepted(mu_operation *operation, bool succeeded) {
    mu_server *server = MU_OWNER(operation, mu_server, accepting);
    if (succeeded)
        serve_accepted(server);
    grpc_call_details_destroy(&server->accepted_details);
    grpc_metadata_array_destroy(&server->accepted_headers);
    if (!server->closing)
        accept_next(server);
}

static void evict_regularly(mu_timer *timer) {
    mu_server *server = MU_OWNER(timer, mu_server, eviction);
    server->refusals = 0;
    mu_server_evict(server);
    mu_timer_set(server->engine, timer, mu_now() + EVICTION_INTERVAL);
}

mu_status mu_server_start(mu_server *server) {
    for (size_t i = 0; i < server->binding_count; i++)
        if (!server->bindings[i].handler)
            return MU_ERROR(MU_INTERNAL, "%s has no handler", server->bindings[i].method->path);
    grpc_server_start(server->core);
    server->started = true;
    server->accepting.done = on_accepted;
    accept_next(server);
    server->eviction.fire = evict_regularly;
    evict_regularly(&server->eviction);
    return MU_OK;
}

static void on_shut_down(mu_operation *operation, bool succeeded) {
    (void)operation, (void)succeeded;
}

void mu_server_close(mu_server *server, mu_time deadline) {
    if (server->closing)
        return;
    server->closing = true;
    mu_timer_cancel(&server->eviction);
    /* gRPC releases a port only once it has served on it. */
    if (!server->started)
        grpc_server_start(server->core);
    mu_served_calls_wind_down(server);
    while (mu_served_calls_are_busy(server) && mu_now() < deadline)
        mu_engine_step(server->engine, deadline);
    server->shutdown.done = on_shut_down;
    grpc_server_shutdown_and_notify(server->core, mu_engine_queue(server->engine),
                                    mu_operation_begin(server->engine, &server->shutdown));
    grpc_server_cancel_all_calls(server->core);
}

void mu_server_destroy(mu_server *server) {
    mu_server_close(server, 0);
    while (server->shutdown.pending || server->accepting.pending ||
           !mu_list_is_empty(&server->calls))
        mu_engine_step(server->engine, MU_NEVER);
    grpc_server_destroy(server->core);
    grpc_ssl_server_certificate_config_destroy(server->next_certificate);
    pthread_mutex_destroy(&server->lock);
    free(server->bindings);
    free(server);
}
