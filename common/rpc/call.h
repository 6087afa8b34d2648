/* The caller's side of an RPC. Use it through services.h: mu_rpc_SERVICE_METHOD_start, _send and
 * _wait.
 *
 * A receiver borrows its reply, and never runs before the call's start has returned. A unary call's
 * receiver runs once, with a reply or a failure. Where the server streams, it runs for each reply,
 * and then once with no reply and the call's outcome. After that last run the call is gone. */
#ifndef MU_RPC_CALL_H
#define MU_RPC_CALL_H

#include "rpc/channel.h"
#include "rpc/method.h"
#include "trust/gate.h"

typedef struct mu_call mu_call;

/* `request` is NULL where the client streams, and `out` may be. A failure skips the receiver. */
MU_MUST_USE mu_status mu_call_start(mu_channel *channel, const mu_method *method,
                                    const void *request, mu_time deadline, mu_any_function receiver,
                                    void *context, mu_call **out);

/* Queues a message on a stream. */
MU_MUST_USE mu_status mu_call_send(mu_call *call, const void *request);

/* The bytes that gRPC has not begun to send. */
size_t mu_call_backlog(const mu_call *call);

/* Whether a message would be on its way at once. */
bool mu_call_is_idle(const mu_call *call);

/* Has `notify` run, with the receiver's context, each time that a step makes it so. */
void mu_call_when_idle(mu_call *call, void (*notify)(void *context));

/* Once a reply has come: whether messages go through shared memory, and who the server is. */
bool mu_call_has_shortcut(const mu_call *call);
MU_MUST_USE mu_status mu_call_admit_server(mu_call *call, mu_gate *gate, mu_identity *out);

/* From a stream's receiver: no more is read, and so the peer is soon held up, until it is resumed.
 * Nor is the end of the call reported meanwhile. */
void mu_call_pause(mu_call *call);
void mu_call_resume(mu_call *call);

/* For a stream on which a message is sent only once the last has had its one reply. Over TLS it is
 * paused after each reply, until the next message. gRPC's window update then travels
 * with that, and does not wake the server by itself. */
void mu_call_take_turns(mu_call *call);

/* Says that no more will be sent. */
void mu_call_finish_sending(mu_call *call);

/* Cancels the call. It is gone, and its receiver does not run again. */
void mu_call_abandon(mu_call *call);

/* Steps the engine until a channel that has lain idle, or is patient, has a live connection again,
 * if need be a new one. A cut is often noticed only by the next call, which then cannot tell
 * whether it was served; this spends a health check on finding out, so that no other call need be
 * repeated. */
MU_MUST_USE mu_status mu_channel_wake(mu_channel *channel, mu_time deadline);

/* The same for any channel, even one that has never been used. */
MU_MUST_USE mu_status mu_channel_reach(mu_channel *channel, mu_time deadline);

/* Wakes the channel, and steps the engine until a unary call ends. The method's codec releases
 * `*reply`. */
MU_MUST_USE mu_status mu_call_wait(mu_channel *channel, const mu_method *method,
                                   const void *request, mu_time deadline, void **reply);

#endif
