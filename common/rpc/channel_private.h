/* What a channel shares with its calls. */
#ifndef MU_RPC_CHANNEL_PRIVATE_H
#define MU_RPC_CHANNEL_PRIVATE_H

#include "base/address.h"
#include "rpc/channel.h"
#include "rpc/core.h"

struct mu_channel {
    mu_engine *engine;
    grpc_channel *core;
    mu_address_text address;
    char peer[MU_ID_SIZE + 16]; /* for messages: "worker w-1" */
    char *authorization;        /* NULL unless it presents a token */
    mu_list calls;
};

void mu_channel_abandon_calls(mu_channel *channel);

/* Puts a failure that gRPC reported, and the peer did not send, in a user's terms. */
mu_status mu_channel_explain(const mu_channel *channel, mu_status failure, mu_time waited);

#endif
