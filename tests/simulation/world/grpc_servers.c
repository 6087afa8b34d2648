/* Servers: matching the calls that arrive with the requests for them. */
#include "world/grpc.h"

/* One request at a time is all that common/rpc makes of each. */
typedef struct door {
    mu_list link;
    const char *path; /* NULL for that of all other methods */
    mu_list backlog;

    void *tag; /* NULL unless a request is pending */
    grpc_call **call;
    gpr_timespec *deadline;
    grpc_slice *method;
    grpc_metadata_array *headers;
    grpc_completion_queue *serving, *reporting;
} door;

struct grpc_server {
    sim_listener listener;
    mu_list doors; /* the last has no path */
    bool shut_down;
};

STAND_IN(grpc_ssl_server_credentials_options *,
         grpc_ssl_server_credentials_create_options_using_config_fetcher,
         grpc_ssl_client_certificate_request_type wanted,
         grpc_ssl_server_certificate_config_callback fetch, void *context) {
    return NULL;
}

STAND_IN(grpc_server_credentials *, grpc_ssl_server_credentials_create_with_options,
         grpc_ssl_server_credentials_options *options) {
    return NULL;
}

STAND_IN(void, grpc_server_credentials_release, grpc_server_credentials *credentials) {
}

static door *door_at(const mu_list *link) {
    return MU_OWNER(link, door, link);
}

STAND_IN(void *, grpc_server_register_method, grpc_server *server, const char *path,
         const char *host, grpc_server_register_method_payload_handling payload, uint32_t flags) {
    door *added = SIM_NEW(door);
    added->path = path;
    mu_list_init(&added->backlog);
    mu_list_insert_after(&server->doors, &added->link);
    return added;
}

STAND_IN(grpc_server *, grpc_server_create, const grpc_channel_args *settings, void *reserved) {
    grpc_server *server = SIM_NEW(grpc_server);
    mu_list_init(&server->doors);
    grpc_server_register_method(server, NULL, NULL, GRPC_SRM_PAYLOAD_NONE, 0);
    return server;
}

STAND_IN(void, grpc_server_register_completion_queue, grpc_server *server,
         grpc_completion_queue *queue, void *reserved) {
}

STAND_IN(int, grpc_server_add_http2_port, grpc_server *server, const char *address,
         grpc_server_credentials *credentials) {
    sim_listen(&server->listener, address);
    return server->listener.port;
}

STAND_IN(void, grpc_server_start, grpc_server *server) {
}

static void match(door *self) {
    for (mu_list *link; self->tag && (link = mu_list_pop(&self->backlog));) {
        grpc_call *call = MU_OWNER(link, grpc_call, backlog);
        if (call->ended)
            continue;
        call->queue = self->serving;
        *self->call = call;
        *self->deadline = sim_timespec_of(call->deadline.when);
        *self->headers = call->headers;
        if (self->method)
            *self->method = call->path;
        sim_queue_post(self->reporting, MU_TAKE(self->tag), true);
    }
}

STAND_IN(grpc_call_error, grpc_server_request_registered_call, grpc_server *server,
         void *registration, grpc_call **call, gpr_timespec *deadline, grpc_metadata_array *headers,
         grpc_byte_buffer **payload, grpc_completion_queue *serving,
         grpc_completion_queue *reporting, void *tag) {
    door *self = registration;
    self->tag = tag;
    self->call = call;
    self->deadline = deadline;
    self->headers = headers;
    self->serving = serving;
    self->reporting = reporting;
    match(self);
    return GRPC_CALL_OK;
}

STAND_IN(grpc_call_error, grpc_server_request_call, grpc_server *server, grpc_call **call,
         grpc_call_details *details, grpc_metadata_array *headers, grpc_completion_queue *serving,
         grpc_completion_queue *reporting, void *tag) {
    door *last = door_at(server->doors.previous);
    last->method = &details->method;
    return grpc_server_request_registered_call(server, last, call, &details->deadline, headers,
                                               NULL, serving, reporting, tag);
}

static void turn_away(grpc_call *call) {
    call->peer->connection->retired = true;
    grpc_call_cancel_with_status(call, GRPC_STATUS_UNAVAILABLE, "Server Shutdown", NULL);
}

void sim_server_take(grpc_call *call) {
    grpc_server *server = MU_OWNER(call->connection->socket.listener, grpc_server, listener);
    if (server->shut_down) {
        turn_away(call);
        return;
    }
    door *found = door_at(server->doors.next);
    while (found->path && grpc_slice_str_cmp(call->path, found->path) != 0)
        found = door_at(found->link.next);
    mu_list_append(&found->backlog, &call->backlog);
    match(found);
}

STAND_IN(void, grpc_server_shutdown_and_notify, grpc_server *server, grpc_completion_queue *queue,
         void *tag) {
    server->shut_down = true;
    mu_list_remove(&server->listener.link);
    MU_LIST_EACH (at, &server->doors) {
        if (door_at(at)->tag)
            sim_queue_post(door_at(at)->reporting, MU_TAKE(door_at(at)->tag), false);
        for (mu_list *link; (link = mu_list_pop(&door_at(at)->backlog));)
            turn_away(MU_OWNER(link, grpc_call, backlog));
    }
    sim_queue_post(queue, tag, true);
}

STAND_IN(void, grpc_server_cancel_all_calls, grpc_server *server) {
    sim_close_accepted(&server->listener);
}

STAND_IN(void, grpc_server_destroy, grpc_server *server) {
}
