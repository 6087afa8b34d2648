/* The messages of a stream, through shared memory, for two ends that share a host and a user.
 * Private to this folder.
 *
 * The gRPC call stays. It has proved who both ends are, carries the status, and is how each finds
 * that the other has gone. A shortcut stands in for its operations on messages. */
#ifndef MU_RPC_SHORTCUT_H
#define MU_RPC_SHORTCUT_H

#include "rpc/core.h"
#include "rpc/handover.h"

/* The caller's header has an invitation. The server answers one with its own headers at once, and
 * this is among them if it has taken it up. */
#define MU_SHORTCUT_HEADER "muster-shortcut"

typedef struct mu_shortcut mu_shortcut;

/* For the server, and for the caller. `call` is cancelled if the other end breaks the rules. */
MU_MUST_USE mu_status mu_shortcut_give(mu_engine *engine, grpc_call *call,
                                       const mu_invitation *invitation, mu_shortcut **out);
MU_MUST_USE mu_status mu_shortcut_take(mu_engine *engine, grpc_call *call, int listener,
                                       const mu_invitation *invitation, mu_shortcut **out);

/* No operation may be pending. */
void mu_shortcut_destroy(mu_shortcut *shortcut);
MU_DEFINE_DROP(mu_shortcut, mu_shortcut_destroy);

/* True if all of `message` has gone. Otherwise it is borrowed until `operation` completes. */
MU_MUST_USE bool mu_shortcut_send(mu_shortcut *shortcut, grpc_byte_buffer *message,
                                  mu_operation *operation);

/* As with gRPC, `*out` is NULL when there will be no more. */
void mu_shortcut_receive(mu_shortcut *shortcut, grpc_byte_buffer **out, mu_operation *operation);

/* This end will send no more. */
void mu_shortcut_finish(mu_shortcut *shortcut);

/* The call is over. What has arrived can still be received, and nothing waits any longer. */
void mu_shortcut_end(mu_shortcut *shortcut);

#endif
