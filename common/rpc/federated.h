/* The messages of XGBoost's protocol, as a server sees them: requests are only decoded, and replies
 * only encoded. */
#ifndef MU_RPC_FEDERATED_H
#define MU_RPC_FEDERATED_H

#include "rpc/collective.h"

/* All that protobuf allows. */
#define MU_MAX_FEDERATED_BYTES ((size_t)INT32_MAX)

typedef struct mu_federated_request {
    uint64_t sequence;
    int32_t rank, type_or_root, operation;
    mu_blob *data; /* owned; NULL is empty */
} mu_federated_request;

/* Only its data is sent. */
typedef mu_collective_reply mu_federated_reply;

extern const mu_codec mu_federated_request_codec;
extern const mu_codec mu_federated_reply_codec;

#endif
