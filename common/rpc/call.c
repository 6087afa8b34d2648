#include "rpc/call.h"

#include "rpc/channel_private.h"
#include "rpc/outbox.h"
#include "rpc/shortcut.h"
#include "services.h"

/* One that finds the connection dead, and the two that channel.h asks for. */
#define WAKING_TRIES 3
#define WAKING_INTERVAL (100 * MU_MILLISECOND)

/* Where mu_call_wait collects the outcome. */
typedef struct waiter {
    bool ended;
    mu_status status;
    void *reply;
} waiter;

/* It frees itself once no operation is pending. */
struct mu_call {
    mu_engine *engine;
    mu_channel *channel; /* NULL once abandoned */
    mu_list link;
    grpc_call *core;
    const mu_method *method;
    mu_time started;

    mu_any_function receiver;
    void *context;
    void (*idle)(void *context);
    waiter *waiter;

    /* Messages wait while an invitation is out, until it is known which way they go. */
    int listener;
    mu_invitation invitation;
    mu_shortcut *shortcut;

    mu_operation sending;
    mu_outbox outbox;
    grpc_byte_buffer *outgoing;
    bool headers_sent, last_queued, sending_over;

    mu_operation receiving;
    mu_task reading;
    grpc_metadata_array headers;
    grpc_byte_buffer *incoming;
    void *unary_reply;
    mu_status flaw;      /* of a reply that could not be decoded */
    bool paused, unread; /* the second once it has put off receiving */
    bool takes_turns;
    bool sending_receives; /* the batch that is being sent asks for the reply too */

    mu_operation closing;
    grpc_metadata_array trailers;
    grpc_status_code code;
    grpc_slice details;
};

static bool is_inviting(const mu_call *call) {
    return call->listener >= 0;
}

static void send_by_shortcut(mu_call *call) {
    while ((call->outgoing = mu_outbox_pop(&call->outbox))) {
        if (!mu_shortcut_send(call->shortcut, call->outgoing, &call->sending))
            return;
        grpc_byte_buffer_drop(&call->outgoing);
    }
    if ((call->sending_over = call->last_queued))
        mu_shortcut_finish(call->shortcut);
}

static grpc_metadata header_of(const char *key, const char *value) {
    return (grpc_metadata){.key = grpc_slice_from_static_string(key),
                           .value = grpc_slice_from_copied_string(value)};
}

static size_t list_headers(const mu_call *call, grpc_metadata out[static 2]) {
    size_t count = 0;
    if (call->channel->authorization && !call->method->access.anyone)
        out[count++] = header_of(MU_AUTHORIZATION, call->channel->authorization);
    if (is_inviting(call))
        out[count++] = header_of(MU_SHORTCUT_HEADER, call->invitation.text);
    return count;
}

static void send_next(mu_call *call) {
    if (call->sending.pending || call->sending_over || !call->channel)
        return;
    if (call->shortcut) {
        send_by_shortcut(call);
        return;
    }
    grpc_op batch[4];
    size_t count = 0;
    grpc_metadata headers[2];
    size_t header_count = call->headers_sent ? 0 : list_headers(call, headers);
    if (!call->headers_sent)
        batch[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA,
                                   .data.send_initial_metadata = {header_count, headers}};
    call->headers_sent = true;
    if (!is_inviting(call) && (call->outgoing = mu_outbox_pop(&call->outbox)))
        batch[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {call->outgoing}};
    if (call->outgoing && call->takes_turns && call->unread) {
        batch[count++] =
            (grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}};
        call->unread = false;
        call->sending_receives = true;
        mu_operation_begin(call->engine, &call->receiving);
    }
    call->sending_over = !is_inviting(call) && call->last_queued && call->outbox.count == 0;
    if (call->sending_over)
        batch[count++] = (grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT};
    if (count > 0)
        mu_operation_start(call->engine, &call->sending, call->core, batch, count);
    for (size_t i = 0; i < header_count; i++)
        grpc_slice_unref(headers[i].value);
}

static void receive_next(mu_call *call, bool first) {
    if (call->shortcut) {
        mu_shortcut_receive(call->shortcut, &call->incoming, &call->receiving);
        return;
    }
    grpc_op batch[2];
    size_t count = 0;
    if (!is_inviting(call))
        batch[count++] =
            (grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}};
    if (first)
        batch[count++] = (grpc_op){.op = GRPC_OP_RECV_INITIAL_METADATA,
                                   .data.recv_initial_metadata = {&call->headers}};
    mu_operation_start(call->engine, &call->receiving, call->core, batch, count);
}

/* gRPC sends a window update as soon as it is asked for another message. That costs as much as a
 * small call, so it waits until whoever steps the engine has acted on the last. */
static void read_on(mu_task *task) {
    receive_next(MU_OWNER(task, mu_call, reading), false);
}

static mu_status outcome_of(const mu_call *call) {
    if (mu_failed(call->flaw))
        return call->flaw;
    if (call->code == GRPC_STATUS_OK) {
        if (!call->method->server_streams && !call->unary_reply)
            return MU_ERROR(MU_INTERNAL, "%s ended with no reply", call->method->path);
        return MU_OK;
    }
    mu_status failure =
        MU_ERROR(mu_code_from_wire(call->code), "%.*s", MU_SLICE_TEXT(call->details));
    if (mu_metadata_find(&call->trailers, MU_ANSWERED))
        return failure;
    return mu_channel_explain(call->channel, failure, mu_now() - call->started);
}

static void report_end(mu_call *call) {
    mu_status status = outcome_of(call);
    mu_list_remove(&call->link);
    call->channel = NULL;
    if (call->waiter)
        *call->waiter =
            (waiter){true, status, mu_failed(status) ? NULL : MU_TAKE(call->unary_reply)};
    else
        call->method->receive(call->receiver, call->context, status,
                              mu_failed(status) ? NULL : call->unary_reply);
}

static void destroy(mu_call *call) {
    if (call->unary_reply)
        call->method->reply->release(call->unary_reply);
    mu_shortcut_drop(&call->shortcut);
    mu_outbox_clear(&call->outbox);
    grpc_metadata_array_destroy(&call->headers);
    grpc_metadata_array_destroy(&call->trailers);
    grpc_slice_unref(call->details);
    grpc_call_unref(call->core);
    free(call);
}

/* Ends the call once its last reply and its status are in. */
static void settle(mu_call *call) {
    if (call->receiving.pending || call->unread || mu_list_is_linked(&call->reading.link) ||
        call->closing.pending)
        return;
    if (call->channel)
        report_end(call);
    if (!call->sending.pending)
        destroy(call);
}

static void on_sent(mu_operation *operation, bool succeeded) {
    mu_call *call = MU_OWNER(operation, mu_call, sending);
    grpc_byte_buffer_destroy(MU_TAKE(call->outgoing));
    call->sending_over |= !succeeded;
    bool has_reply = call->sending_receives;
    call->sending_receives = false;
    send_next(call);
    if (call->idle && call->channel && mu_call_is_idle(call))
        call->idle(call->context);
    if (has_reply)
        mu_operation_finish(call->engine, &call->receiving, succeeded);
    else
        settle(call);
}

static mu_status deliver(mu_call *call, grpc_byte_buffer *bytes) {
    const mu_codec *codec = call->method->reply;
    if (!call->method->server_streams)
        return codec->decode(codec, bytes, &call->unary_reply);
    void *reply = NULL;
    MU_TRY(codec->decode(codec, bytes, &reply));
    call->method->receive(call->receiver, call->context, MU_OK, reply);
    codec->release(reply);
    return MU_OK;
}

/* The server's headers have answered the invitation. */
static void choose_way(mu_call *call) {
    MU_SCOPED(mu_fd_drop) int listener = mu_fd_take(&call->listener);
    mu_status status = MU_OK;
    if (mu_metadata_find(&call->headers, MU_SHORTCUT_HEADER))
        status = mu_shortcut_take(call->engine, call->core, listener, &call->invitation,
                                  &call->shortcut);
    if (mu_failed(status))
        grpc_call_cancel_with_status(call->core, GRPC_STATUS_UNAVAILABLE, status.message, NULL);
    if (call->shortcut && !call->closing.pending)
        mu_shortcut_end(call->shortcut);
    send_next(call);
    receive_next(call, false);
}

static void on_received(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    mu_call *call = MU_OWNER(operation, mu_call, receiving);
    if (is_inviting(call)) {
        choose_way(call);
        return;
    }
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *bytes = MU_TAKE(call->incoming);
    if (bytes && call->channel) {
        mu_status status = deliver(call, bytes);
        if (mu_failed(status)) {
            /* The server's own status may be here already, and a cancellation would not replace it.
             */
            call->flaw = MU_ERROR(MU_INTERNAL, "%s", status.message);
            grpc_call_cancel(call->core, NULL);
        } else if (call->paused || (call->takes_turns && call->channel && !call->shortcut)) {
            call->unread = true;
        } else if (call->method->server_streams) {
            mu_engine_postpone(call->engine, &call->reading);
        }
    }
    settle(call);
}

static void on_closed(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    mu_call *call = MU_OWNER(operation, mu_call, closing);
    if (call->shortcut)
        mu_shortcut_end(call->shortcut);
    settle(call);
}

mu_status mu_call_start(mu_channel *channel, const mu_method *method, const void *request,
                        mu_time deadline, mu_any_function receiver, void *context, mu_call **out) {
    MU_TRY(mu_channel_follow_keyring(channel));
    mu_linger_review(channel->linger, channel->core);
    MU_SCOPED(mu_free_drop) mu_call *created = NULL;
    MU_TRY(MU_NEW(created));
    *created = (mu_call){
        .engine = channel->engine,
        .channel = channel,
        .method = method,
        .started = mu_now(),
        .receiver = receiver,
        .context = context,
        .listener = -1,
        .sending.done = on_sent,
        .last_queued = !method->client_streams,
        .receiving.done = on_received,
        .reading.run = read_on,
        .closing.done = on_closed,
        .code = GRPC_STATUS_INTERNAL,
    };
    mu_outbox_init(&created->outbox);
    if (request)
        MU_TRY(mu_outbox_push(&created->outbox, method->request, request));

    mu_call *call = MU_TAKE(created);
    /* A call that cannot invite goes over TLS. */
    if (method->shortcut && !channel->target.tls_only && mu_handover_is_allowed() &&
        mu_failed(mu_handover_invite(&call->invitation, &call->listener)))
        call->listener = -1;
    channel->used = true;
    mu_list_append(&channel->calls, &call->link);
    call->core = grpc_channel_create_call(channel->core, NULL, 0, mu_engine_queue(call->engine),
                                          grpc_slice_from_static_string(method->path), NULL,
                                          mu_time_to_grpc(deadline), NULL);
    send_next(call);
    receive_next(call, true);
    grpc_op status = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                      .data.recv_status_on_client = {&call->trailers, &call->code, &call->details}};
    mu_operation_start(call->engine, &call->closing, call->core, &status, 1);
    if (out)
        *out = call;
    return MU_OK;
}

mu_status mu_call_send(mu_call *call, const void *request) {
    MU_TRY(mu_outbox_push(&call->outbox, call->method->request, request));
    send_next(call);
    return MU_OK;
}

size_t mu_call_backlog(const mu_call *call) {
    return call->outbox.bytes;
}

bool mu_call_is_idle(const mu_call *call) {
    return !call->sending.pending && !call->sending_over && call->outbox.count == 0;
}

void mu_call_when_idle(mu_call *call, void (*notify)(void *context)) {
    call->idle = notify;
}

bool mu_call_has_shortcut(const mu_call *call) {
    return call->shortcut != NULL;
}

mu_status mu_call_admit_server(mu_call *call, mu_gate *gate, mu_identity *out) {
    return mu_gate_admit_call(gate, call->core, out);
}

void mu_call_take_turns(mu_call *call) {
    call->takes_turns = true;
}

void mu_call_pause(mu_call *call) {
    call->paused = true;
}

void mu_call_resume(mu_call *call) {
    if (call->unread)
        receive_next(call, false);
    call->paused = call->unread = false;
}

void mu_call_finish_sending(mu_call *call) {
    call->last_queued = true;
    send_next(call);
}

void mu_call_abandon(mu_call *call) {
    mu_list_remove(&call->link);
    call->channel = NULL;
    grpc_call_cancel(call->core, NULL);
    mu_call_resume(call);
}

void mu_channel_abandon_calls(mu_channel *channel) {
    MU_LIST_EACH (at, &channel->calls)
        mu_call_abandon(MU_OWNER(at, mu_call, link));
}

static mu_status await_reply(mu_channel *channel, const mu_method *method, const void *request,
                             mu_time deadline, void **reply) {
    waiter outcome = {0};
    mu_call *call = NULL;
    MU_TRY(mu_call_start(channel, method, request, deadline, NULL, NULL, &call));
    call->waiter = &outcome;
    while (!outcome.ended)
        mu_engine_step(channel->engine, MU_NEVER);
    *reply = outcome.reply;
    return outcome.status;
}

mu_status mu_channel_reach(mu_channel *channel, mu_time deadline) {
    for (int tries = 1;; tries++) {
        void *reply = NULL;
        mu_status status = await_reply(channel, &mu_rpc_health_v1_health_check,
                                       &MU_PB(health_check_request), deadline, &reply);
        mu_pb_drop(&reply);
        if (status.code != MU_UNAVAILABLE)
            return status;
        if (tries >= WAKING_TRIES) {
            mu_time next = mu_now() + WAKING_INTERVAL;
            if (!channel->patient || next + WAKING_INTERVAL >= deadline)
                return status;
            while (mu_now() < next)
                mu_engine_step(channel->engine, next);
        }
        mu_channel_renew(channel);
    }
}

mu_status mu_channel_wake(mu_channel *channel, mu_time deadline) {
    return channel->used || channel->patient ? mu_channel_reach(channel, deadline) : MU_OK;
}

mu_status mu_call_wait(mu_channel *channel, const mu_method *method, const void *request,
                       mu_time deadline, void **reply) {
    MU_TRY(mu_channel_wake(channel, deadline));
    return await_reply(channel, method, request, deadline, reply);
}
