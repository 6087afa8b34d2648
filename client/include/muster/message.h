/* libmuster: tagged and active messages.
 *
 * A send, a receive or a flush is a request that ends later: a transfer. Its buffer is the engine's
 * until then. It ends once, as a success, a failure or CANCELLED. A function that starts one fails
 * only for a bad argument or for want of memory, and then starts nothing.
 *
 * Every function is safe from any thread. A `timeout_s` of 0 or less is no limit. */
#ifndef MUSTER_MESSAGE_H
#define MUSTER_MESSAGE_H

#include <muster/endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MU_EXACT_TAG UINT64_MAX /* as a mask */
#define MU_ANY_TAG UINT64_C(0)

typedef struct mu_transfer mu_transfer;

typedef struct mu_message_info {
    uint64_t tag;
    size_t length;     /* of the whole message, even one that was truncated */
    mu_endpoint *peer; /* NULL unless you held a handle to it */
    int64_t rank;      /* the peer's, or -1 */
    /* Of an active message that was received. */
    void *data;
    uint32_t memory;
} mu_message_info;

/* Each function that starts a transfer takes these, or NULL, and an `out` that may be NULL too. */
typedef struct mu_transfer_options {
    size_t size;
    /* Runs in a pass, even if the handle has been released, and before any wait for it returns. */
    void (*done)(void *context, mu_status status, const mu_message_info *info);
    void *context;
} mu_transfer_options;

/* Tags
 *
 * A message matches a receive if their tags agree in every bit of the mask. One that arrives takes
 * the earliest receive that matches, and otherwise waits for one; a receive takes the earliest
 * message that matches. An endpoint's messages arrive in the order that they were sent. */

/* Up to 64 KiB go at once, and succeed when they are on their way. More wait for their receive. */
MU_MUST_USE mu_status mu_tag_send(mu_endpoint *to, uint64_t tag, const void *data, size_t size,
                                  const mu_transfer_options *options, mu_transfer **out);

/* `from` is NULL for any peer; the receive then outlasts each of them. A message that is longer
 * than `capacity` fills the buffer, is consumed, and fails the receive with OUT_OF_RANGE. */
MU_MUST_USE mu_status mu_tag_recv(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                                  void *buffer, size_t capacity, const mu_transfer_options *options,
                                  mu_transfer **out);

/* Whether such a receive would find a message waiting. It makes no pass. `info` may be NULL. */
bool mu_tag_probe(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                  mu_message_info *info);

/* Active messages
 *
 * The receiver needs no buffer: the engine gets one from the allocator that the sender names. */

typedef struct mu_active_header {
    size_t size;
    /* The receiver's handler. With no owner, the message waits for mu_active_recv. */
    const char *owner;
    uint64_t id;
    /* A number that both programs have agreed on. A kind with no allocator is received as kind 0,
     * which unless it is given one is malloc's. */
    uint32_t memory;
} mu_active_header;

/* As a tagged send. `header` may be NULL. */
MU_MUST_USE mu_status mu_active_send(mu_endpoint *to, const mu_active_header *header,
                                     const void *data, size_t size,
                                     const mu_transfer_options *options, mu_transfer **out);

/* The next message that names no handler. Its data is freed with the transfer, unless it is kept.
 */
MU_MUST_USE mu_status mu_active_recv(mu_endpoint *from, const mu_transfer_options *options,
                                     mu_transfer **out);
bool mu_active_probe(mu_endpoint *from, mu_message_info *info);

/* Of one that has ended: its data is now yours to free. */
void mu_transfer_keep_data(mu_transfer *transfer);

/* True keeps the data, which is otherwise freed when it returns. */
typedef bool mu_active_handler(void *context, const mu_message_info *message);

/* `handler` gets each message for that owner and id, those of one endpoint in order, starting with
 * any that have been waiting for it. ALREADY_EXISTS if there is one. */
MU_MUST_USE mu_status mu_active_register(mu_engine *engine, const char *owner, uint64_t id,
                                         mu_active_handler *handler, void *context);

/* The engine writes to its memory with memcpy. Both functions run on any thread, and must not call
 * the engine. A message for which `allocate` gives NULL is refused. */
typedef struct mu_allocator {
    size_t size;
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *data);
    void *context;
} mu_allocator;

/* ALREADY_EXISTS if that kind has one. */
MU_MUST_USE mu_status mu_active_register_allocator(mu_engine *engine, uint32_t memory,
                                                   const mu_allocator *allocator);

/* Transfers */

/* Succeeds when the peer, or every peer, holds all that was sent to it before. For a large message
 * that is once it has been received. A send that failed with no handle and no callback to say so
 * fails the next flush instead. */
MU_MUST_USE mu_status mu_endpoint_flush(mu_endpoint *endpoint, const mu_transfer_options *options,
                                        mu_transfer **out);
MU_MUST_USE mu_status mu_engine_flush(mu_engine *engine, const mu_transfer_options *options,
                                      mu_transfer **out);

/* Whether it has ended, and if so how. It makes no pass. `status` and `info` may be NULL. */
bool mu_transfer_test(const mu_transfer *transfer, mu_status *status, mu_message_info *info);

/* Its outcome. After `timeout_s` that is DEADLINE_EXCEEDED, and the transfer goes on. */
MU_MUST_USE mu_status mu_transfer_wait(mu_transfer *transfer, double timeout_s,
                                       mu_message_info *info);

/* Ends it, and says whether that was as CANCELLED. One whose bytes are already moving gets
 * `patience_s` to succeed, or none if that is 0 or less, and is then cut off, which fails the
 * peer's transfer unless that is over. From a callback there is no patience, and its own callback
 * runs later in the pass. */
bool mu_transfer_cancel(mu_transfer *transfer, double patience_s);

/* The same for all that are in flight. Returns how many were cancelled. */
size_t mu_engine_cancel_all(mu_engine *engine, double patience_s);

/* At any time, even after the engine is closed. It does not cancel. Accepts NULL. */
void mu_transfer_release(mu_transfer *transfer);

/* A future: a transfer's outcome, for a thread that must make no pass. It outlives both the
 * transfer's handle and the engine. */
typedef struct mu_completion mu_completion;

mu_completion *mu_transfer_future(mu_transfer *transfer);
MU_MUST_USE mu_status mu_completion_wait(mu_completion *future, double timeout_s,
                                         mu_message_info *info);

/* Accepts NULL. */
void mu_completion_release(mu_completion *future);

#ifdef __cplusplus
}
#endif

#endif
