/* Closing a channel without leaking its connection.
 *
 * gRPC 1.51 loses a connection whose channel is destroyed after the TLS handshake and before the
 * server's first frame. It stays open for good, at both ends, as each answers the other's pings. A
 * busy server makes that moment long, just when callers give up on it. */
#ifndef MU_RPC_LINGER_H
#define MU_RPC_LINGER_H

#include "base/blob.h"
#include "rpc/core.h"

/* Knows whether a channel may be in that moment. gRPC shares it, through the credentials. */
typedef mu_blob mu_linger;

MU_MUST_USE mu_status mu_linger_create(mu_linger **out);

/* For grpc_ssl_credentials_create. They add to the usual checks, and refuse nobody. */
verify_peer_options mu_linger_hooks(mu_linger *linger);

/* Before each call on `core`, which may make it connect. */
void mu_linger_review(mu_linger *linger, grpc_channel *core);

/* Destroys `core`, which may be NULL: at once, or in a step of `engine` when the moment is over. */
void mu_linger_destroy_channel(mu_linger *linger, mu_engine *engine, grpc_channel *core);

#endif
