/* Exec's messages, whose fields exec.proto describes. A decoded message owns its blobs, and one
 * that is sent shares them. A NULL blob is empty. Decoding checks nothing but the encoding. */
#ifndef MU_RPC_EXEC_H
#define MU_RPC_EXEC_H

#include "base/blob.h"
#include "rpc/method.h"
#include "tensor/manifest.h"

enum {
    MU_MAX_EXEC_RANK = 8
};

typedef struct mu_exec_tensor {
    mu_dtype dtype;
    size_t rank;
    uint64_t shape[MU_MAX_EXEC_RANK];
    mu_blob *data;
} mu_exec_tensor;

typedef struct mu_exec_request {
    uint64_t id;
    char model[MU_NAME_SIZE];
    char fingerprint[sizeof((mu_manifest){0}.fingerprint)];
    uint32_t layer;
    mu_exec_tensor rows;
    mu_blob *pair_rows;    /* uint32_t */
    mu_blob *pair_experts; /* uint32_t */
    mu_blob *weights;      /* float */
    bool weighted, ordered, per_pair;
    bool cancel, crowded;
    mu_dtype output_dtype;
    uint32_t timeout_ms;
} mu_exec_request;

typedef struct mu_exec_reply {
    uint64_t id;
    mu_status status;
    mu_exec_tensor output;
    uint64_t queue_ns;
    uint64_t compute_ns;
    uint64_t network_ns;
} mu_exec_reply;

/* The reply to a `cancel` that finds nothing. */
#define MU_NO_SUCH_EXEC MU_ERROR(MU_CANCELLED, "no call with that id is waiting")

extern const mu_codec mu_exec_request_codec;
extern const mu_codec mu_exec_reply_codec;

/* A copy that shares the blobs. */
mu_exec_request mu_exec_request_share(const mu_exec_request *request);

/* These release the blobs, and suit MU_SCOPED. */
void mu_exec_request_clear(mu_exec_request *request);
void mu_exec_reply_clear(mu_exec_reply *reply);

/* For a server: answers `query`, whose failure ends a unary call but not a stream. */
void mu_exec_answer(mu_request *request, const mu_exec_request *query, const mu_exec_reply *reply);

#endif
