/* What a channel shares with its calls, and with dialling. */
#ifndef MU_RPC_CHANNEL_PRIVATE_H
#define MU_RPC_CHANNEL_PRIVATE_H

#include "base/address.h"
#include "rpc/channel.h"
#include "rpc/core.h"
#include "rpc/linger.h"
#include "rpc/proxy.h"
#include "trust/keyring.h"

struct mu_channel {
    mu_engine *engine;
    grpc_channel *core;
    grpc_channel_credentials *tls;
    mu_linger *linger;
    mu_keyring *keyring;          /* may be NULL */
    uint64_t certificate_version; /* of that, in `tls` */
    grpc_channel *former;         /* has the last certificate, for the calls that began with it */
    mu_channel_target target;
    mu_address_text address;
    mu_proxy proxy;
    char *authorization; /* NULL unless it presents a token */
    bool used;           /* it has carried a call */
    bool patient;
    mu_list calls;
};

/* For the worker `worker_id`, or the coordinator if that is NULL. */
mu_channel_target mu_channel_target_of(const char *worker_id);

/* mu_channel_open_to, by way of `proxy`, which it copies. */
MU_MUST_USE mu_status mu_channel_open_through(const mu_proxy *proxy, mu_engine *engine,
                                              const mu_credentials *credentials,
                                              const mu_channel_target *target,
                                              const mu_address *address, mu_channel **out);

/* Later calls get a new connection, and wait out no back-off. */
void mu_channel_renew(mu_channel *channel);

/* Before a call: takes up the keyring's newest certificate. */
MU_MUST_USE mu_status mu_channel_follow_keyring(mu_channel *channel);

void mu_channel_abandon_calls(mu_channel *channel);

/* Puts a failure that gRPC reported, and the peer did not send, in a user's terms. */
mu_status mu_channel_explain(const mu_channel *channel, mu_status failure, mu_time waited);

#endif
