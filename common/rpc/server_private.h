/* What the files of a server share. */
#ifndef MU_RPC_SERVER_PRIVATE_H
#define MU_RPC_SERVER_PRIVATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/index.h"
#include "rpc/core.h"
#include "rpc/handover.h"
#include "rpc/server.h"
#include "trust/keyring.h"

enum {
    MU_SERVER_SERVICES = 5,
    MU_CODES = MU_UNAUTHENTICATED + 1,
};

typedef struct mu_binding {
    const mu_method *method;
    mu_any_function handler;
    void *context;
} mu_binding;

/* How many of one method's calls have ended. */
typedef struct mu_endings {
    atomic_uint_least64_t by_code[MU_CODES];
} mu_endings;

/* The calls that one engine serves. All of it belongs to that engine's thread. */
typedef struct mu_lane {
    mu_server *server;
    mu_engine *engine;
    mu_list calls;
    mu_list loiterers; /* those of them that have no right to stay long, oldest first */
    size_t loiterer_count;
    mu_index tabs;
    mu_timer eviction;
} mu_lane;

/* A standing offer to take a call. gRPC ties a call to an engine as it is accepted, so each bulk
 * method has one, and one more takes all the rest. They all report to the server's own engine. */
typedef struct mu_acceptor {
    mu_lane *lane;
    const mu_binding *binding; /* NULL for all the rest */
    void *registration;
    mu_operation accepting;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array headers;
} mu_acceptor;

struct mu_server {
    mu_engine *engine;
    grpc_server *core;
    mu_gate *gate; /* NULL if anyone may call */
    mu_log log;
    uint16_t port;
    const mu_service *services[MU_SERVER_SERVICES];
    size_t service_count;
    mu_binding *bindings;
    mu_endings *endings; /* for each */
    size_t binding_count;

    mu_lane lanes[2]; /* its own engine's, then perhaps the bulk one's */
    size_t lane_count;
    mu_acceptor *acceptors;
    size_t acceptor_count;
    atomic_size_t calls; /* on a lane, or on their way to one */

    unsigned refusals; /* since the last eviction */
    unsigned watches;  /* of health */
    bool tls_only;
    bool started, deaf, closing;
    mu_operation shutdown;

    mu_keyring *keyring;
    mu_keyring *own_keyring;      /* that one, if its credentials came with none */
    pthread_mutex_t lock;         /* guards what follows */
    uint64_t certificate_version; /* that gRPC has */
};

/* Before gRPC's server starts, and after. */
MU_MUST_USE mu_status mu_acceptors_create(mu_server *server);
void mu_acceptors_start(mu_server *server);

bool mu_acceptors_are_pending(const mu_server *server);

/* What the server has learnt of a call by accepting it. */
typedef struct mu_admission {
    const mu_binding *binding; /* NULL for a method that does not exist */
    mu_identity caller;        /* zeroed if the method needs none */
    bool has_token;
    mu_time deadline;
    mu_invitation invitation; /* to a shortcut, or empty */
    mu_status verdict;
} mu_admission;

/* From the server's own engine. Takes `core`, and has `lane` serve or refuse it. */
void mu_served_call_begin(mu_lane *lane, grpc_call *core, const mu_admission *admission);

/* Ends the calls of those whom the gate no longer admits. */
void mu_lane_evict(mu_lane *lane);

/* Has each call end once it has answered what it holds. */
void mu_lane_wind_down(mu_lane *lane);

/* Whether a call has an answer still to give or to send. */
bool mu_lane_is_busy(const mu_lane *lane);

void mu_health_serve(mu_server *server);
void mu_reflection_serve(mu_server *server);

#endif
