/* The server's side of a call, and the requests that arrive on it. */
#include "rpc/server_private.h"

#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "rpc/outbox.h"

/* A stream is not read while it has this much unanswered or unsent, so a caller that sends fast or
 * never reads costs bounded memory. */
enum {
    WINDOW_MESSAGES = 64
};
#define WINDOW_BYTES (64 * MU_MIB)

/* What a caller with no identity may send, and how long it may take to. */
#define ANONYMOUS_BYTES MU_KIB
#define ANONYMOUS_PATIENCE (2 * MU_SECOND)

/* It frees itself once no operation is pending and nothing holds it. */
typedef struct served_call {
    mu_lane *lane;
    mu_task arrival;
    mu_list link;
    grpc_call *core;
    const mu_binding *binding; /* NULL for a method that does not exist */
    mu_identity caller;        /* zeroed if the method needs none */
    bool has_token;
    mu_time started, deadline;
    size_t holds; /* one for each request, and for each walk over them */
    mu_task review;
    bool review_posted;

    mu_operation receiving;
    grpc_byte_buffer *incoming;
    bool input_over, heard;
    mu_list requests;
    size_t request_bytes;

    mu_operation sending;
    mu_outbox outbox;
    grpc_byte_buffer *outgoing;
    mu_status outcome;
    bool headers_sent, status_sent;

    mu_operation closing;
    int cancelled;
    atomic_bool abandoned;
} served_call;

struct mu_request {
    served_call *call;
    mu_list link;
    void *message;
    size_t bytes;
    void (*notify)(void *context, mu_request *request);
    void *notify_context;
    bool awaits_sending; /* and not only the call's closing */
};

static void send_next(served_call *call) {
    if (call->sending.pending || call->status_sent)
        return;
    call->outgoing = mu_outbox_pop(&call->outbox);
    bool answered = call->input_over && mu_list_is_empty(&call->requests);
    call->status_sent = call->outbox.count == 0 && (answered || mu_failed(call->outcome));
    if (!call->outgoing && !call->status_sent)
        return;

    grpc_op batch[3];
    size_t count = 0;
    if (!call->headers_sent)
        batch[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
    call->headers_sent = true;
    if (call->outgoing)
        batch[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {call->outgoing}};
    grpc_metadata trailer = {.key = grpc_slice_from_static_string(MU_ANSWERED),
                             .value = grpc_slice_from_static_string("1")};
    grpc_slice details = grpc_slice_from_static_string(call->outcome.message);
    if (call->status_sent)
        batch[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {
                          1, &trailer, (grpc_status_code)call->outcome.code, &details}};
    mu_operation_start(call->lane->engine, &call->sending, call->core, batch, count);
}

static void receive_next(served_call *call) {
    if (call->receiving.pending || call->input_over ||
        call->holds + call->outbox.count >= WINDOW_MESSAGES ||
        call->request_bytes + call->outbox.bytes >= WINDOW_BYTES)
        return;
    grpc_op batch = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}};
    mu_operation_start(call->lane->engine, &call->receiving, call->core, &batch, 1);
}

/* Starts whatever can start, and may free the call. */
static void advance(served_call *call) {
    send_next(call);
    receive_next(call);
    if (call->holds > 0 || call->receiving.pending || call->sending.pending ||
        call->closing.pending)
        return;
    mu_list_remove(&call->link);
    mu_outbox_clear(&call->outbox);
    grpc_call_unref(call->core);
    call->lane->server->calls--;
    free(call);
}

/* The first failure is the one that the caller gets. */
static void end_with(served_call *call, mu_status failure) {
    if (!mu_failed(call->outcome) && !call->status_sent)
        call->outcome = failure;
    call->input_over = true;
    atomic_store(&call->abandoned, true);
}

/* Cancelling works even when the caller has stopped reading. */
static void cancel_with(served_call *call, mu_status failure) {
    end_with(call, failure);
    mu_outbox_clear(&call->outbox);
    grpc_call_cancel_with_status(call->core, (grpc_status_code)failure.code, failure.message, NULL);
}

static bool is_due(const mu_request *request) {
    const served_call *call = request->call;
    bool all_sent = !call->outgoing && call->outbox.count == 0;
    return request->notify && (!call->closing.pending || (request->awaits_sending && all_sent));
}

static mu_request *first_due(const served_call *call) {
    MU_LIST_EACH (at, &call->requests)
        if (is_due(MU_OWNER(at, mu_request, link)))
            return MU_OWNER(at, mu_request, link);
    return NULL;
}

/* Answering one request may answer others, so the search starts afresh each time. */
static void notify_watchers(served_call *call) {
    call->holds++;
    for (mu_request *request; (request = first_due(call));)
        MU_TAKE(request->notify)(request->notify_context, request);
    call->holds--;
}

static void review_watchers(mu_task *task) {
    served_call *call = MU_OWNER(task, served_call, review);
    call->review_posted = false;
    call->holds--;
    notify_watchers(call);
    advance(call);
}

void mu_request_release_message(mu_request *request) {
    if (request->message)
        mu_request_method(request)->request->release(MU_TAKE(request->message));
}

static void release_request(mu_request *request) {
    served_call *call = request->call;
    mu_list_remove(&request->link);
    call->holds--;
    call->request_bytes -= request->bytes;
    mu_request_release_message(request);
    free(request);
    advance(call);
}

static void queue_reply(served_call *call, const void *reply) {
    if (atomic_load(&call->abandoned))
        return;
    mu_status status = mu_outbox_push(&call->outbox, call->binding->method->reply, reply);
    if (mu_failed(status))
        end_with(call, status);
}

void mu_request_report(mu_request *request, const void *reply) {
    queue_reply(request->call, reply);
    send_next(request->call);
}

void mu_request_reply(mu_request *request, const void *reply) {
    queue_reply(request->call, reply);
    release_request(request);
}

void mu_request_dismiss(mu_request *request) {
    release_request(request);
}

void mu_request_fail(mu_request *request, mu_status failure) {
    end_with(request->call, failure);
    release_request(request);
}

void mu_request_abort(mu_request *request, mu_status failure) {
    cancel_with(request->call, failure);
    release_request(request);
}

static mu_status recheck_caller(const served_call *call) {
    if (call->caller.role == MU_PB_ROLE_UNSPECIFIED)
        return MU_OK;
    return mu_gate_recheck(call->lane->server->gate, &call->caller, mu_unix_now());
}

static bool is_stranger(const served_call *call) {
    return !call->caller.role && call->lane->server->gate;
}

static mu_status take_request(served_call *call, grpc_byte_buffer *bytes, mu_request **out) {
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *owned = bytes;
    MU_TRY(recheck_caller(call));
    const mu_codec *codec = call->binding->method->request;
    size_t limit = is_stranger(call) ? ANONYMOUS_BYTES : codec->max_request_bytes;
    if (grpc_byte_buffer_length(owned) > limit)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a request to %s may take at most %s",
                        call->binding->method->path, mu_format_bytes(limit).text);
    MU_SCOPED(mu_free_drop) mu_request *request = NULL;
    MU_TRY(MU_NEW(request));
    MU_TRY(codec->decode(codec, owned, &request->message));
    request->call = call;
    request->bytes = grpc_byte_buffer_length(owned);
    call->holds++;
    call->request_bytes += request->bytes;
    mu_list_append(&call->requests, &request->link);
    *out = MU_TAKE(request);
    return MU_OK;
}

static void dispatch(served_call *call, grpc_byte_buffer *bytes) {
    const mu_binding *binding = call->binding;
    call->heard = true;
    call->input_over = !binding->method->client_streams;
    mu_request *request = NULL;
    mu_status status = take_request(call, bytes, &request);
    if (mu_failed(status)) {
        end_with(call, status);
        return;
    }
    call->holds++;
    status = binding->method->handle(binding->handler, binding->context, request, request->message);
    if (mu_failed(status))
        mu_request_fail(request, status);
    call->holds--;
}

static void on_received(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    served_call *call = MU_OWNER(operation, served_call, receiving);
    grpc_byte_buffer *bytes = MU_TAKE(call->incoming);
    if (call->input_over)
        grpc_byte_buffer_destroy(bytes);
    else if (bytes)
        dispatch(call, bytes);
    else if (call->binding->method->client_streams)
        call->input_over = true;
    else
        end_with(call, MU_ERROR(MU_INVALID_ARGUMENT, "the call has no request"));
    advance(call);
}

static void on_sent(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    served_call *call = MU_OWNER(operation, served_call, sending);
    grpc_byte_buffer_destroy(MU_TAKE(call->outgoing));
    notify_watchers(call);
    advance(call);
}

static void on_closed(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    served_call *call = MU_OWNER(operation, served_call, closing);
    call->status_sent = true;
    end_with(call, MU_OK);
    mu_outbox_clear(&call->outbox);
    notify_watchers(call);
    advance(call);
}

static mu_status shutting_down(void) {
    return MU_ERROR(MU_UNAVAILABLE, "the server is shutting down");
}

static void start_serving(mu_task *task) {
    served_call *call = MU_OWNER(task, served_call, arrival);
    mu_lane *lane = call->lane;
    mu_list_append(&lane->calls, &call->link);
    if (lane->server->closing)
        end_with(call, shutting_down());
    grpc_op batch = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server = {&call->cancelled}};
    mu_operation_start(lane->engine, &call->closing, call->core, &batch, 1);
    advance(call);
}

void mu_served_call_begin(mu_lane *lane, grpc_call *core, const mu_admission *admission) {
    served_call *call = NULL;
    if (mu_failed(MU_NEW(call))) {
        grpc_call_cancel_with_status(core, GRPC_STATUS_RESOURCE_EXHAUSTED, "out of memory", NULL);
        grpc_call_unref(core);
        return;
    }
    *call = (served_call){
        .lane = lane,
        .arrival.run = start_serving,
        .review.run = review_watchers,
        .core = core,
        .binding = admission->binding,
        .caller = admission->caller,
        .has_token = admission->has_token,
        .started = mu_now(),
        .deadline = admission->deadline,
        .receiving.done = on_received,
        .sending.done = on_sent,
        .closing.done = on_closed,
    };
    mu_list_init(&call->requests);
    mu_outbox_init(&call->outbox);
    if (mu_failed(admission->verdict))
        end_with(call, admission->verdict);
    lane->server->calls++;
    if (lane->engine == lane->server->engine)
        start_serving(&call->arrival);
    else
        mu_engine_post(lane->engine, &call->arrival);
}

void mu_lane_evict(mu_lane *lane) {
    mu_time overdue = mu_now() - ANONYMOUS_PATIENCE;
    MU_LIST_EACH (at, &lane->calls) {
        served_call *call = MU_OWNER(at, served_call, link);
        mu_status verdict = recheck_caller(call);
        if (is_stranger(call) && !call->heard && call->started < overdue)
            verdict = MU_ERROR(MU_DEADLINE_EXCEEDED, "the request took too long to arrive");
        if (mu_failed(verdict) && call->closing.pending)
            cancel_with(call, verdict);
    }
}

void mu_lane_wind_down(mu_lane *lane) {
    MU_LIST_EACH (at, &lane->calls) {
        served_call *call = MU_OWNER(at, served_call, link);
        /* A call that only listens for news, such as a health watch, would never end. */
        bool listens = call->binding && call->binding->method->server_streams &&
                       !call->binding->method->client_streams;
        bool idle = !call->input_over && mu_list_is_empty(&call->requests);
        if (listens || idle)
            end_with(call, shutting_down());
        call->input_over = true;
        send_next(call);
    }
}

bool mu_lane_is_busy(const mu_lane *lane) {
    MU_LIST_EACH (at, &lane->calls) {
        const served_call *call = MU_OWNER(at, served_call, link);
        if (call->closing.pending || call->sending.pending)
            return true;
    }
    return false;
}

const mu_identity *mu_request_identity(const mu_request *request) {
    return &request->call->caller;
}

bool mu_request_has_token(const mu_request *request) {
    return request->call->has_token;
}

const mu_method *mu_request_method(const mu_request *request) {
    return request->call->binding->method;
}

uint64_t mu_request_connection(const mu_request *request) {
    char *peer = grpc_call_get_peer(request->call->core);
    uint64_t number = XXH3_64bits(peer, strlen(peer)) | 1;
    gpr_free(peer);
    return number;
}

mu_time mu_request_deadline(const mu_request *request) {
    return request->call->deadline;
}

bool mu_request_is_abandoned(const mu_request *request) {
    return atomic_load(&request->call->abandoned);
}

void mu_request_reserve(mu_request *request, size_t bytes) {
    request->bytes += bytes;
    request->call->request_bytes += bytes;
}

void mu_request_watch(mu_request *request, void (*notify)(void *context, mu_request *request),
                      void *context) {
    request->notify = notify;
    request->notify_context = context;
    request->awaits_sending = false;
}

void mu_request_when_sent(mu_request *request, void (*notify)(void *context, mu_request *request),
                          void *context) {
    mu_request_watch(request, notify, context);
    request->awaits_sending = true;
    served_call *call = request->call;
    if (!is_due(request) || call->review_posted)
        return;
    call->review_posted = true;
    call->holds++;
    mu_engine_post(call->lane->engine, &call->review);
}
