/* A TLS server that checks every caller, and also answers reflection and health.
 *
 * Each incoming message is a request, on a stream as on a unary call, and goes to its method's
 * handler. A handler that fails has not answered, and its status ends the call. One that succeeds
 * answers exactly once, there or later: with mu_rpc_SERVICE_METHOD_reply or with mu_request_fail.
 * The request and its message live until then, even if the caller has left.
 *
 * A method that greets also gets a request as its call opens, whose message is NULL. That one
 * stands for the whole call: its watcher also runs when the caller says that it will send no more,
 * and no message is taken once it is answered. */
#ifndef MU_RPC_SERVER_H
#define MU_RPC_SERVER_H

#include "base/address.h"
#include "base/log.h"
#include "rpc/engine.h"
#include "rpc/method.h"
#include "trust/credentials.h"
#include "trust/gate.h"

typedef struct mu_server mu_server;

/* What requests fail with when `who`, a literal, stops; and when nobody waits for their answers. */
#define MU_SHUTTING_DOWN(who) MU_ERROR(MU_UNAVAILABLE, "the " who " is shutting down")
#define MU_CALLER_HAS_LEFT MU_ERROR(MU_CANCELLED, "the caller has left")

typedef struct mu_server_options {
    const mu_service *services[2];     /* the second may be NULL */
    mu_address listen;                 /* port 0 picks a free one */
    const mu_credentials *credentials; /* copied, but for their keyring */
    mu_gate *gate;                     /* borrowed */
    bool plaintext;                    /* no TLS and no gate: anyone may call anything */
    bool ungated;      /* TLS proves only who the server is: anyone may call anything */
    bool tls_only;     /* no stream takes a shortcut */
    mu_time keepalive; /* drops a connection that answers no ping for this long; 0 means 40 s */
    size_t max_message_bytes; /* 0 means MU_MAX_MESSAGE_BYTES */
    /* Where the handlers of bulk methods run; NULL for the server's own engine. Another thread may
     * step it only between mu_server_start and mu_server_close. */
    mu_engine *bulk;
    mu_log log;
} mu_server_options;

/* Takes the port, but does not serve yet. ALREADY_EXISTS when the port is in use. */
MU_MUST_USE mu_status mu_server_create(mu_engine *engine, const mu_server_options *options,
                                       mu_server **out);

/* Use mu_rpc_SERVICE_METHOD_serve. */
void mu_server_bind(mu_server *server, const mu_method *method, mu_any_function handler,
                    void *context);

/* Fails if a method has no handler. */
MU_MUST_USE mu_status mu_server_start(mu_server *server);

uint16_t mu_server_port(const mu_server *server);

/* Has `count` run for each method and code with which any call has ended. */
typedef void (*mu_call_counter)(void *context, const mu_method *method, mu_code code,
                                uint64_t calls);
void mu_server_count_calls(const mu_server *server, mu_call_counter count, void *context);

/* Ends the calls of those whom the gate no longer admits. Also happens once a second, and only then
 * for bulk calls. */
void mu_server_evict(mu_server *server);

/* Of one that has started: gives up the port. The calls that are open go on. */
void mu_server_stop_listening(mu_server *server);

/* Takes no more requests, and steps the engine until those in hand are answered and sent, or until
 * `deadline`. Then cancels every call. No handler runs afterwards. */
void mu_server_close(mu_server *server, mu_time deadline);

/* Closes it if need be. Every request must have been answered. */
void mu_server_destroy(mu_server *server);
MU_DEFINE_DROP(mu_server, mu_server_destroy);

/* Zeroed where none is needed. */
const mu_identity *mu_request_identity(const mu_request *request);
bool mu_request_has_token(const mu_request *request);
const mu_method *mu_request_method(const mu_request *request);

/* A number, not 0, that is the same for all the calls on one connection. */
uint64_t mu_request_connection(const mu_request *request);

/* The same for the requests of one call, and for no other call that is open. */
const void *mu_request_call(const mu_request *request);

/* Of a method that greets: the request that stands for the whole call. */
mu_request *mu_request_opening(const mu_request *request);

/* The caller's HOST:PORT. */
mu_address_text mu_request_peer(const mu_request *request);

/* What a handler keeps for all the requests of one call. It starts as NULL. */
void mu_request_set_call_state(mu_request *request, void *state);
void *mu_request_call_state(const mu_request *request);

/* The call's: MU_NEVER if the caller set none. */
mu_time mu_request_deadline(const mu_request *request);

/* Whether an answer would go nowhere. Safe from any thread. */
bool mu_request_is_abandoned(const mu_request *request);

/* For a handler whose reply will be large: counts it against the stream's window from now on. */
void mu_request_reserve(mu_request *request, size_t bytes);

/* The memory taken by the call's replies that gRPC has not begun to send. */
size_t mu_request_backlog(const mu_request *request);

/* As mu_call_is_idle and mu_call_has_shortcut. */
bool mu_request_is_idle(const mu_request *request);
bool mu_request_has_shortcut(const mu_request *request);

/* For an opening: has `notify` run with the call's state, each time that a step leaves it idle. */
void mu_request_when_idle(mu_request *request, void (*notify)(void *state));

/* For a handler that bounds the backlog itself: the stream is read however many replies wait. */
void mu_request_read_on(mu_request *request);

/* For a handler that has done with its message, and may not answer for long: frees it now. */
void mu_request_release_message(mu_request *request);

/* For a handler: has `notify` run once if the call closes before the request is answered. It may
 * answer. */
void mu_request_watch(mu_request *request, void (*notify)(void *context, mu_request *request),
                      void *context);

/* Has `notify` run once, and never before this returns, when all that was reported has been sent or
 * the call has closed. It may answer. This and mu_request_watch replace each other. */
void mu_request_when_sent(mu_request *request, void (*notify)(void *context, mu_request *request),
                          void *context);

/* Use mu_rpc_SERVICE_METHOD_report, which sends a message ahead of the answer, and _reply. */
void mu_request_report(mu_request *request, const void *reply);
void mu_request_reply(mu_request *request, const void *reply);

/* Answers a request on a stream with nothing. */
void mu_request_dismiss(mu_request *request);

/* For an opening: does that when the call ends, unless it is watched in another way by then. */
void mu_request_dismiss_at_end(mu_request *request);

/* Answers by ending the call. */
void mu_request_fail(mu_request *request, mu_status failure);

/* The same, but drops what is unsent, and so works even if the caller has stopped reading. */
void mu_request_abort(mu_request *request, mu_status failure);

#endif
