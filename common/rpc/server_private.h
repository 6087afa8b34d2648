/* What the files of a server share. */
#ifndef MU_RPC_SERVER_PRIVATE_H
#define MU_RPC_SERVER_PRIVATE_H

#include <pthread.h>

#include "rpc/core.h"
#include "rpc/server.h"

enum {
    MU_SERVER_SERVICES = 4
};

typedef struct mu_binding {
    const mu_method *method;
    mu_any_function handler;
    void *context;
} mu_binding;

struct mu_server {
    mu_engine *engine;
    grpc_server *core;
    mu_gate *gate;
    mu_log log;
    uint16_t port;
    const mu_service *services[MU_SERVER_SERVICES];
    mu_binding *bindings;
    size_t binding_count;

    mu_operation accepting;
    grpc_call *accepted;
    grpc_call_details accepted_details;
    grpc_metadata_array accepted_headers;

    mu_list calls;
    mu_timer eviction;
    unsigned refusals; /* since the last eviction */
    unsigned watches;  /* of health */
    bool started, closing;
    mu_operation shutdown;

    pthread_mutex_t lock; /* guards what follows, which gRPC's threads fetch */
    grpc_ssl_server_certificate_config *next_certificate;
};

/* Takes `core`. Serves it with `binding`, or refuses it if `verdict` is a failure. */
void mu_served_call_begin(mu_server *server, grpc_call *core, const mu_binding *binding,
                          const mu_identity *caller, bool has_token, mu_time deadline,
                          mu_status verdict);

/* Has each call end once it has answered what it holds. */
void mu_served_calls_wind_down(mu_server *server);

/* Whether a call has an answer still to give or to send. */
bool mu_served_calls_are_busy(const mu_server *server);

void mu_health_serve(mu_server *server);
void mu_reflection_serve(mu_server *server);

#endif
