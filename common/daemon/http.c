#include "daemon/http.h"

#include <microhttpd.h>
#include <signal.h>
#include <string.h>

#include "base/lock.h"
#include "base/text.h"

enum {
    MAX_CONNECTIONS = 256,
    MAX_CONNECTIONS_PER_HOST = 32,
    IDLE_SECONDS = 10,
};

typedef struct MHD_Connection MHD_Connection;
typedef struct MHD_Response MHD_Response;
typedef enum MHD_Result MHD_Result;
MU_DEFINE_DROP(MHD_Response, MHD_destroy_response);

struct mu_http {
    mu_engine *engine;
    mu_http_options options;
    mu_address_text address;
    bool on_loopback;
    struct MHD_Daemon *daemon;

    pthread_mutex_t lock; /* guards what follows */
    size_t waiting;       /* requests, for the engine */
    bool closing;
};

/* Its connection is suspended for as long as the engine has it. */
struct mu_http_request {
    mu_task task;
    mu_http *http;
    MHD_Connection *connection;
    const mu_http_route *route;
    FILE *body;
    char *text;
    size_t size;
    mu_status outcome;
};

FILE *mu_http_body(mu_http_request *request) {
    return request->body;
}

void mu_http_answer(mu_http_request *request, mu_status outcome) {
    mu_http *http = request->http;
    bool whole = fflush(request->body) == 0 && !ferror(request->body);
    request->outcome = mu_failed(outcome) ? outcome : mu_allocated(whole ? request->text : NULL);
    MU_LOCKED(&http->lock);
    http->waiting--;
    MHD_resume_connection(request->connection);
}

void mu_http_answer_probe(mu_http_request *request, mu_status outcome) {
    fputs("ok\n", request->body);
    mu_http_answer(request, outcome);
}

static void serve_liveness(void *context, mu_http_request *request) {
    (void)context;
    mu_http_answer_probe(request, MU_OK);
}

static const mu_http_route *find_route(const mu_http *http, const char *path) {
    static const mu_http_route liveness = {"/livez", MU_HTTP_TEXT, serve_liveness, NULL};
    for (size_t i = 0; i < http->options.route_count; i++)
        if (mu_text_equal(http->options.routes[i].path, path))
            return &http->options.routes[i];
    return mu_text_equal(path, liveness.path) ? &liveness : NULL;
}

static MHD_Result respond(MHD_Connection *connection, unsigned code, const char *type,
                          const char *text) {
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, type},
        {MHD_HTTP_HEADER_ALLOW, "GET, HEAD"},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {"Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"},
        {"X-Content-Type-Options", "nosniff"},
    };
    MU_SCOPED(MHD_Response_drop)
    MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    for (size_t i = 0; i < MU_COUNT(headers); i++)
        if (!response || MHD_add_response_header(response, headers[i][0], headers[i][1]) == MHD_NO)
            return MHD_NO;
    return MHD_queue_response(connection, code, response);
}

static MHD_Result refuse(MHD_Connection *connection, unsigned code, const char *reason) {
    char line[sizeof(mu_status)] = "";
    mu_text_append(line, sizeof line, "%s\n", reason);
    return respond(connection, code, MU_HTTP_TEXT, line);
}

/* A web page elsewhere could point a name of its own at loopback, and have a browser read this. */
static bool is_misdirected(const mu_http *http, MHD_Connection *connection) {
    const char *named = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host");
    mu_address address;
    return http->on_loopback && named &&
           (mu_failed(mu_address_parse(named, 0, &address)) ||
            !(mu_host_is_ip(address.host) || mu_host_is_loopback(address.host)));
}

static void serve_on_engine(mu_task *task) {
    mu_http_request *request = MU_OWNER(task, mu_http_request, task);
    request->route->serve(request->http->options.context, request);
}

static MHD_Result hand_to_engine(mu_http *http, MHD_Connection *connection,
                                 const mu_http_route *route, void **state) {
    mu_http_request *request = NULL;
    if (mu_failed(MU_NEW(request)))
        return MHD_NO;
    *state = request;
    *request = (mu_http_request){
        .task.run = serve_on_engine, .http = http, .connection = connection, .route = route};
    request->body = open_memstream(&request->text, &request->size);
    MU_LOCKED(&http->lock);
    if (!request->body || http->closing)
        return MHD_NO;
    http->waiting++;
    MHD_suspend_connection(connection);
    mu_engine_post(http->engine, &request->task);
    return MHD_YES;
}

/* Runs as a request arrives, and again once the engine has answered it. */
static MHD_Result on_request(void *context, MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_size, void **state) {
    (void)version, (void)upload;
    mu_http *http = context;
    const mu_http_request *answered = *state;
    if (*upload_size > 0) {
        *upload_size = 0;
        return MHD_NO;
    }
    if (answered && mu_failed(answered->outcome))
        return refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, answered->outcome.message);
    if (answered)
        return respond(connection, MHD_HTTP_OK, answered->route->type, answered->text);
    const mu_http_route *route = find_route(http, path);
    if (is_misdirected(http, connection))
        return refuse(connection, MHD_HTTP_MISDIRECTED_REQUEST, "ask for localhost or 127.0.0.1");
    if (!route)
        return refuse(connection, MHD_HTTP_NOT_FOUND, "try /livez, /readyz or /metrics");
    if (!mu_text_equal(method, MHD_HTTP_METHOD_GET) && !mu_text_equal(method, MHD_HTTP_METHOD_HEAD))
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "this port is read-only");
    return route->serve ? hand_to_engine(http, connection, route, state)
                        : respond(connection, MHD_HTTP_OK, route->type, route->text);
}

static void on_completed(void *context, MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)context, (void)connection, (void)reason;
    MU_SCOPED(mu_free_drop) mu_http_request *request = MU_TAKE(*state);
    if (request && request->body) {
        fclose(request->body);
        free(request->text);
    }
}

static mu_status parse_address(const char *text, mu_address *out) {
    uint64_t port = 0;
    MU_TRY(mu_within(mu_address_parse(text, 0, out), "--http"));
    if (!mu_failed(mu_parse_count(out->host, &port)) && port <= UINT16_MAX)
        *out = (mu_address){.port = (uint16_t)port};
    else if (!strchr(text, ':'))
        return MU_ERROR(MU_INVALID_ARGUMENT, "--http needs a port, as in %.64s:7180", out->host);
    if (!*out->host)
        MU_SET_TEXT(out->host, "127.0.0.1");
    return MU_OK;
}

/* Takes `listener` on success. Its thread takes no signal, as in mu_thread_start. */
static struct MHD_Daemon *start_daemon(mu_http *http, int listener) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, http,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS_PER_HOST,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_NOTIFY_COMPLETED,
        on_completed, NULL, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return daemon;
}

mu_status mu_http_open(mu_engine *engine, const mu_http_options *options, mu_http **out) {
    mu_address address;
    MU_SCOPED(mu_fd_drop) int listener = -1;
    MU_TRY(parse_address(options->address, &address));
    MU_TRY(mu_address_listen(&address, "--http", &listener));
    MU_SCOPED(mu_free_drop) mu_http *http = NULL;
    MU_TRY(MU_NEW(http));
    *http = (mu_http){engine, *options, mu_address_format(&address),
                      mu_host_is_loopback(address.host), .lock = PTHREAD_MUTEX_INITIALIZER};
    http->daemon = start_daemon(http, listener);
    if (!http->daemon)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "cannot serve HTTP on %s", http->address.text);
    mu_fd_take(&listener);
    mu_log_write(&options->log, MU_LOG_INFO, "serving http://%s", http->address.text);
    *out = MU_TAKE(http);
    return MU_OK;
}

static bool wind_down(mu_http *http) {
    MU_LOCKED(&http->lock);
    http->closing = true;
    return http->waiting == 0;
}

void mu_http_close(mu_http *http) {
    while (!wind_down(http))
        mu_engine_step(http->engine, MU_NEVER);
    MHD_stop_daemon(http->daemon);
    pthread_mutex_destroy(&http->lock);
    free(http);
}

const char *mu_http_address(const mu_http *http) {
    return http->address.text;
}
