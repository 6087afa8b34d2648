/* libmuster: connections between engines.
 *
 * Peers talk directly, over mutual TLS, and through shared memory if they share a host and a user.
 * An endpoint can be used at once: what is sent waits until it has connected. If it fails, so do
 * its transfers, and no others. Every function is safe from any thread. */
#ifndef MUSTER_ENDPOINT_H
#define MUSTER_ENDPOINT_H

#include <muster/engine.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_listener mu_listener;
typedef struct mu_endpoint mu_endpoint;

typedef struct mu_listener_options {
    size_t size;
    const char *host; /* to listen on; NULL means every interface */
    uint16_t port;    /* 0 picks a free one */
    /* Owns `endpoint`, and closes it to turn the peer away. */
    void (*connected)(void *context, mu_endpoint *endpoint);
    void *context;
} mu_listener_options;

MU_MUST_USE mu_status mu_listener_open(mu_engine *engine, const mu_listener_options *options,
                                       mu_listener **out);

/* Its endpoints go on, and its callback does not run again. Accepts NULL. */
void mu_listener_close(mu_listener *listener);

uint16_t mu_listener_port(const mu_listener *listener);

/* One line of text, with no secret in it, that lives as long as the listener. Unlike a host and a
 * port, it leads to this engine and no other. */
const char *mu_listener_address(const mu_listener *listener);

/* These two fail the endpoint if nobody is listening. */
MU_MUST_USE mu_status mu_endpoint_open(mu_engine *engine, const char *host, uint16_t port,
                                       mu_endpoint **out);
MU_MUST_USE mu_status mu_endpoint_open_address(mu_engine *engine, const char *address,
                                               mu_endpoint **out);

/* The one endpoint between this rank and that, whichever of them opens it first. It waits for the
 * other for the job's timeout. Until it ends, each call gives the same handle, and needs a close.
 */
MU_MUST_USE mu_status mu_endpoint_open_rank(mu_engine *engine, uint32_t rank, mu_endpoint **out);

/* Gives up the handle, and does not wait. What was sent is still delivered, as passes go on: a
 * large message when the peer receives it. Receives that name this endpoint and have no message yet
 * are cancelled. Accepts NULL. */
void mu_endpoint_close(mu_endpoint *endpoint);

/* Has `closed` run once, when the endpoint has ended, even if it has already or is closed
 * meanwhile. The status is a success if either side closed it, and otherwise says what happened.
 * Setting another replaces one that has not run. */
void mu_endpoint_on_close(mu_endpoint *endpoint, void (*closed)(void *context, mu_status status),
                          void *context);

typedef struct mu_endpoint_info {
    size_t size;
    bool connected, ended;
    /* Once it has connected: */
    char peer_id[64]; /* as in `muster member list` or `muster token list` */
    int64_t rank;     /* the peer's, or -1 */
    bool shared_memory;
} mu_endpoint_info;

MU_MUST_USE mu_status mu_endpoint_get_info(mu_endpoint *endpoint, mu_endpoint_info *out);

#ifdef __cplusplus
}
#endif

#endif
