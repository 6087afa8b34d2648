/* A call's encoded messages, waiting their turn: gRPC sends one at a time. Private to this folder.
 */
#ifndef MU_RPC_OUTBOX_H
#define MU_RPC_OUTBOX_H

#include "rpc/core.h"
#include "rpc/method.h"

typedef struct mu_outbox {
    mu_list messages;
    size_t count;
    size_t bytes;
} mu_outbox;

void mu_outbox_init(mu_outbox *outbox);
void mu_outbox_clear(mu_outbox *outbox);
MU_MUST_USE mu_status mu_outbox_push(mu_outbox *outbox, const mu_codec *codec, const void *message);

/* The oldest message, which the caller then owns, or NULL. */
grpc_byte_buffer *mu_outbox_pop(mu_outbox *outbox);

#endif
