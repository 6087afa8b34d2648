/* The server's side of a call, and the requests that arrive on it. Private to this folder. */
#ifndef MU_RPC_SERVED_CALL_H
#define MU_RPC_SERVED_CALL_H

#include "rpc/outbox.h"
#include "rpc/server_private.h"
#include "rpc/shortcut.h"
#include "rpc/tab.h"

/* It frees itself once no operation is pending and nothing holds it. */
typedef struct mu_served_call {
    mu_lane *lane;
    mu_task arrival;
    mu_list link;
    mu_list loitering;
    grpc_call *core;
    const mu_binding *binding; /* NULL for a method that does not exist */
    mu_identity caller;        /* zeroed if the method needs none */
    bool has_token;
    mu_tab_line line; /* unless it was refused */
    mu_time started, deadline;
    void *state;  /* its handler's */
    size_t holds; /* one for each request, and for each walk over them */
    mu_task review;
    bool review_posted;
    void (*idle)(void *state);

    mu_invitation invitation;
    mu_shortcut *shortcut;

    mu_operation receiving;
    mu_task reading;
    grpc_byte_buffer *incoming;
    grpc_byte_buffer *held_back; /* until its caller has read more */
    bool input_over, heard, half_closed;
    bool reads_on; /* however many replies are unsent */
    mu_list requests;
    size_t request_bytes;

    mu_operation sending;
    mu_outbox outbox;
    grpc_byte_buffer *outgoing;
    size_t outgoing_bytes;
    mu_status outcome;
    bool headers_sent, status_sent;

    mu_operation closing;
    int cancelled;
    atomic_bool abandoned;
} mu_served_call;

struct mu_request {
    mu_served_call *call;
    mu_list link;
    void *message;
    size_t bytes;
    bool opening; /* it stands for the call of a method that greets */
    void (*notify)(void *context, mu_request *request);
    void *notify_context;
    bool awaits_sending; /* and not only the call's closing */
};

/* Starts whatever can start, and may free the call. */
void mu_served_call_advance(mu_served_call *call);

/* Starts only the next send, and never frees it. */
void mu_served_call_send(mu_served_call *call);

bool mu_served_call_is_idle(const mu_served_call *call);

/* As mu_request_backlog. */
size_t mu_served_call_backlog(const mu_served_call *call);

/* The first failure is the one that the caller gets, after the messages that are queued. */
void mu_served_call_end(mu_served_call *call, mu_status failure);

/* Drops those, and works even when the caller has stopped reading. */
void mu_served_call_cancel(mu_served_call *call, mu_status failure);

/* Whether the gate still admits its caller. */
MU_MUST_USE mu_status mu_served_call_recheck(const mu_served_call *call);

/* For a call that has no right to stay long. The second accepts any call. */
void mu_lane_add_loiterer(mu_served_call *call);
void mu_lane_remove_loiterer(mu_served_call *call);

/* Whether its watcher should run. */
bool mu_request_is_due(const mu_request *request);

/* At a later step, has the watchers that are due run, and a message that was held back taken. */
void mu_served_call_review(mu_served_call *call);

#endif
