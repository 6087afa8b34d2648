/* Where this folder meets gRPC's C core. Private to it. */
#ifndef MU_RPC_CORE_H
#define MU_RPC_CORE_H

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include "rpc/engine.h"
#include "trust/gate.h"

/* The header that carries a token. */
#define MU_AUTHORIZATION "authorization"
#define MU_BEARER "Bearer "

/* A trailer on every status from a Muster server, which tells it from one that gRPC made up. */
#define MU_ANSWERED "muster-answered"

/* An idle connection is probed this often, and dropped after as long again with no answer. */
enum {
    MU_KEEPALIVE_MS = 20000
};

#define MU_GRPC_INTEGER(name, number) \
    { .type = GRPC_ARG_INTEGER, .key = (name), .value.integer = (number) }

MU_DEFINE_DROP(grpc_byte_buffer, grpc_byte_buffer_destroy);

/* Something that gRPC will complete. It lives inside its owner. */
typedef struct mu_operation {
    void (*done)(struct mu_operation *operation, bool succeeded);
    bool pending;
    mu_list link; /* these two are the engine's */
    bool succeeded;
} mu_operation;

/* grpc_init, which grpc_shutdown undoes. */
void mu_grpc_start(void);

grpc_completion_queue *mu_engine_queue(const mu_engine *engine);

/* Marks `operation` pending, and returns the tag to give gRPC with the engine's queue. */
void *mu_operation_begin(mu_engine *engine, mu_operation *operation);

/* From a step: completes one that was begun. */
void mu_operation_finish(mu_engine *engine, mu_operation *operation, bool succeeded);

/* If gRPC refuses the batch, the call is cancelled and the operation completes all the same. */
void mu_operation_start(mu_engine *engine, mu_operation *operation, grpc_call *call,
                        const grpc_op *batch, size_t count);

gpr_timespec mu_time_to_grpc(mu_time time);
mu_time mu_time_from_grpc(gpr_timespec time);

/* The value of `key`, or NULL. */
const grpc_slice *mu_metadata_find(const grpc_metadata_array *metadata, const char *key);

/* How often to ping a peer that may be silent for `keepalive`; 0 means twice MU_KEEPALIVE_MS. Half
 * of the time passes before a ping, and half after it. */
int mu_ping_interval_ms(mu_time keepalive);

/* Who is at the other end of `call`, by its certificate. */
MU_MUST_USE mu_status mu_gate_admit_call(mu_gate *gate, grpc_call *call, mu_identity *out);

/* For a "%.*s". */
#define MU_SLICE_TEXT(slice) \
    (int)GRPC_SLICE_LENGTH(slice), (const char *)GRPC_SLICE_START_PTR(slice)

#endif
