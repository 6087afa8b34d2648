/* A verified connection to one peer, made when the first call needs it.
 *
 * Try twice before reporting UNAVAILABLE. gRPC 1.51 reads errno too late after connect(), and on
 * Debian 13 that now and then fails a good connection with "Invalid argument". */
#ifndef MU_RPC_CHANNEL_H
#define MU_RPC_CHANNEL_H

#include "base/address.h"
#include "rpc/engine.h"
#include "trust/credentials.h"

typedef struct mu_channel mu_channel;

/* Copies what it needs, but for a keyring. The peer must prove to be the worker `worker_id`, or the
 * coordinator if that is NULL. It uses no proxy: dialling finds one that does. */
MU_MUST_USE mu_status mu_channel_open(mu_engine *engine, const mu_credentials *credentials,
                                      const char *worker_id, const char *address, mu_channel **out);

/* Whom a channel must find. */
typedef struct mu_channel_target {
    char name[128];    /* in its certificate */
    char title[192];   /* in messages, such as "worker w1" */
    mu_time keepalive; /* as a server's */
    bool tls_only;     /* no stream takes a shortcut */
    bool light;        /* replies are small, so no pings are spent on sizing a window for them */
} mu_channel_target;

/* The same, for any server. */
MU_MUST_USE mu_status mu_channel_open_to(mu_engine *engine, const mu_credentials *credentials,
                                         const mu_channel_target *target, const mu_address *address,
                                         mu_channel **out);

/* A new connection that goes through `model`'s proxy, if it has one and `address` is not exempt.
 * A NULL `address` is the model's own. The model is only read, and may belong to another thread. */
MU_MUST_USE mu_status mu_channel_open_beside(const mu_channel *model, mu_engine *engine,
                                             const mu_credentials *credentials,
                                             const char *worker_id, const char *address,
                                             mu_channel **out);

/* Abandons its calls. May be called from their receivers. */
void mu_channel_close(mu_channel *channel);
MU_DEFINE_DROP(mu_channel, mu_channel_close);

/* Has mu_channel_wake wait for a peer that is away, until its deadline. */
void mu_channel_be_patient(mu_channel *channel);

const char *mu_channel_address(const mu_channel *channel);

#endif
