/* A daemon's read-only HTTP port, which needs no identity.
 *
 * Its sockets have a thread of their own, but answers come from the engine, even to /livez. So a
 * daemon whose engine is stuck fails its probes. */
#ifndef MU_DAEMON_HTTP_H
#define MU_DAEMON_HTTP_H

#include <stdio.h>

#include "base/address.h"
#include "base/log.h"
#include "rpc/engine.h"

#define MU_HTTP_TEXT "text/plain; charset=utf-8"

typedef struct mu_http mu_http;
typedef struct mu_http_request mu_http_request;

typedef struct mu_http_route {
    const char *path;
    const char *type;
    /* Runs on the engine. It answers exactly once, there or later. If it is NULL, `text` does. */
    void (*serve)(void *context, mu_http_request *request);
    const char *text;
} mu_http_route;

/* All but the address is borrowed. */
typedef struct mu_http_options {
    const char *address; /* HOST:PORT; with no host, loopback */
    const mu_http_route *routes;
    size_t route_count;
    void *context;
    mu_log log;
} mu_http_options;

/* It serves /livez, and the routes. */
MU_MUST_USE mu_status mu_http_open(mu_engine *engine, const mu_http_options *options,
                                   mu_http **out);

/* Steps the engine until every request has been answered. */
void mu_http_close(mu_http *http);
MU_DEFINE_DROP(mu_http, mu_http_close);

/* HOST:PORT, with the port that it got. */
const char *mu_http_address(const mu_http *http);

/* Where to write the answer. */
FILE *mu_http_body(mu_http_request *request);

/* Sends that, or for a failure 503 and its message. */
void mu_http_answer(mu_http_request *request, mu_status outcome);

/* For a probe: the same, with "ok" for a body. */
void mu_http_answer_probe(mu_http_request *request, mu_status outcome);

#endif
