/* The messages of weights.proto. A decoded message owns what it points to, and one that is sent
 * shares its blob. A NULL blob is empty. */
#ifndef MU_RPC_WEIGHTS_H
#define MU_RPC_WEIGHTS_H

#include "base/blob.h"
#include "rpc/method.h"

typedef struct mu_pull_reply {
    const mu_pb_assignment *assignment; /* may be NULL */
    uint64_t part;
    mu_blob *data;
} mu_pull_reply;

typedef struct mu_push_request {
    uint64_t seat, id, part;
    const mu_pb_push_header *header; /* may be NULL */
    mu_blob *data;
} mu_push_request;

extern const mu_codec mu_pull_reply_codec;
extern const mu_codec mu_push_request_codec;

#endif
