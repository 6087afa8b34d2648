/* The messages of collective.proto. A decoded message owns its blobs, and one that is sent shares
 * them. A NULL blob is empty. Decoding checks nothing but the encoding. */
#ifndef MU_RPC_COLLECTIVE_H
#define MU_RPC_COLLECTIVE_H

#include "rpc/method.h"
#include "rpc/unread.h"
#include "tensor/piece.h"

typedef struct mu_collective_request {
    char job[MU_NAME_SIZE];
    mu_piece piece;
    mu_blob *ticket;
    char reason[MU_REASON_SIZE]; /* where a decoded piece's is kept */
} mu_collective_request;

typedef struct mu_collective_reply {
    mu_position at;
    uint64_t session;
    mu_blob *data;  /* to send */
    mu_blob *sizes; /* uint64_t */
    mu_blob *reducers, *ticket;
    mu_unread *received; /* the data of a decoded reply */
} mu_collective_reply;

extern const mu_codec mu_collective_request_codec;
extern const mu_codec mu_collective_reply_codec;

#endif
