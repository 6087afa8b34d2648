#include "rpc/served_call.h"

#include "base/text.h"

/* A stream is not read while it has this much unanswered or unsent, so a caller that sends fast or
 * never reads costs bounded memory. */
enum {
    WINDOW_MESSAGES = 64
};
#define WINDOW_BYTES (64 * MU_MIB)

/* About what gRPC takes to hold a message, beside its bytes. */
#define MESSAGE_OVERHEAD 400

/* What a caller with no identity may send. */
#define ANONYMOUS_BYTES MU_KIB

static bool is_stranger(const mu_served_call *call) {
    return !call->caller.role && call->lane->server->gate;
}

/* Its size is noted now, as gRPC empties what it is given. */
static bool take_outgoing(mu_served_call *call) {
    call->outgoing = mu_outbox_pop(&call->outbox);
    call->outgoing_bytes = call->outgoing ? grpc_byte_buffer_length(call->outgoing) : 0;
    return call->outgoing != NULL;
}

/* Whether the outbox has been emptied. */
static bool send_by_shortcut(mu_served_call *call) {
    while (take_outgoing(call)) {
        if (!mu_shortcut_send(call->shortcut, call->outgoing, &call->sending))
            return false;
        grpc_byte_buffer_drop(&call->outgoing);
    }
    return true;
}

void mu_served_call_send(mu_served_call *call) {
    if (call->sending.pending || call->status_sent || (call->shortcut && !send_by_shortcut(call)))
        return;
    take_outgoing(call);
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

bool mu_served_call_is_idle(const mu_served_call *call) {
    return !call->sending.pending && call->outbox.count == 0 && !atomic_load(&call->abandoned);
}

size_t mu_served_call_backlog(const mu_served_call *call) {
    return call->outbox.bytes + call->outbox.count * MESSAGE_OVERHEAD;
}

static bool is_receiving(const mu_served_call *call) {
    return call->receiving.pending || mu_list_is_linked(&call->reading.link);
}

static void read_on(mu_task *task) {
    mu_served_call *call = MU_OWNER(task, mu_served_call, reading);
    grpc_op batch = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}};
    if (call->shortcut)
        mu_shortcut_receive(call->shortcut, &call->incoming, &call->receiving);
    else
        mu_operation_start(call->lane->engine, &call->receiving, call->core, &batch, 1);
}

/* At the next step, for the reason that call.c gives. */
static void receive_next(mu_served_call *call) {
    if (is_receiving(call) || call->input_over || call->held_back ||
        call->holds + (call->reads_on ? 0 : call->outbox.count) >= WINDOW_MESSAGES ||
        call->request_bytes + call->outbox.bytes >= WINDOW_BYTES)
        return;
    mu_engine_postpone(call->lane->engine, &call->reading);
}

static void count_ending(const mu_served_call *call) {
    mu_server *server = call->lane->server;
    mu_code code = call->cancelled && !mu_failed(call->outcome) ? MU_CANCELLED : call->outcome.code;
    if (call->binding)
        server->endings[call->binding - server->bindings].by_code[mu_code_from_wire(code)]++;
}

/* Only answers count. What a server sends unasked is paced by its handler, and often shared. */
static void charge_caller(mu_served_call *call) {
    if (!call->line.tab || call->binding->method->greets ||
        mu_method_listens(call->binding->method))
        return;
    size_t leaving = call->outgoing ? call->outgoing_bytes : 0;
    mu_tab_line_charge(&call->line, leaving + mu_served_call_backlog(call));
    for (mu_tab_line *next; (next = mu_tab_line_next_served(&call->line));)
        mu_served_call_review(MU_OWNER(next, mu_served_call, line));
}

void mu_served_call_advance(mu_served_call *call) {
    mu_served_call_send(call);
    charge_caller(call);
    receive_next(call);
    if (call->input_over && !call->sending.pending)
        mu_lane_remove_loiterer(call);
    if (call->holds > 0 || is_receiving(call) || call->sending.pending || call->closing.pending)
        return;
    count_ending(call);
    mu_list_remove(&call->link);
    mu_shortcut_drop(&call->shortcut);
    mu_outbox_clear(&call->outbox);
    grpc_byte_buffer_drop(&call->held_back);
    mu_tab_line_close(&call->lane->tabs, &call->line);
    grpc_call_unref(call->core);
    call->lane->server->calls--;
    free(call);
}

void mu_served_call_end(mu_served_call *call, mu_status failure) {
    if (!mu_failed(call->outcome) && !call->status_sent)
        call->outcome = failure;
    call->input_over = true;
    atomic_store(&call->abandoned, true);
}

void mu_served_call_cancel(mu_served_call *call, mu_status failure) {
    mu_served_call_end(call, failure);
    mu_outbox_clear(&call->outbox);
    grpc_call_cancel_with_status(call->core, (grpc_status_code)failure.code, failure.message, NULL);
}

bool mu_request_is_due(const mu_request *request) {
    const mu_served_call *call = request->call;
    bool all_sent = !call->outgoing && call->outbox.count == 0;
    if (!request->notify)
        return false;
    return !call->closing.pending ||
           (request->awaits_sending ? all_sent : request->opening && call->half_closed);
}

static mu_request *first_due(const mu_served_call *call) {
    MU_LIST_EACH (at, &call->requests)
        if (mu_request_is_due(MU_OWNER(at, mu_request, link)))
            return MU_OWNER(at, mu_request, link);
    return NULL;
}

/* Answering one request may answer others, so the search starts afresh each time. */
static void notify_watchers(mu_served_call *call) {
    call->holds++;
    for (mu_request *request; (request = first_due(call));)
        MU_TAKE(request->notify)(request->notify_context, request);
    call->holds--;
}

static void dispatch_if_room(mu_served_call *call, grpc_byte_buffer *bytes);

static void review(mu_task *task) {
    mu_served_call *call = MU_OWNER(task, mu_served_call, review);
    call->review_posted = false;
    call->holds--;
    if (call->held_back && !call->input_over)
        dispatch_if_room(call, MU_TAKE(call->held_back));
    notify_watchers(call);
    mu_served_call_advance(call);
}

void mu_served_call_review(mu_served_call *call) {
    if (call->review_posted)
        return;
    call->review_posted = true;
    call->holds++;
    mu_engine_post(call->lane->engine, &call->review);
}

/* The coordinator cannot be revoked, and its stream to a group's member may outlast any number of
 * its certificates. */
mu_status mu_served_call_recheck(const mu_served_call *call) {
    if (call->caller.role == MU_PB_ROLE_UNSPECIFIED || call->caller.role == MU_PB_ROLE_COORDINATOR)
        return MU_OK;
    return mu_gate_recheck(call->lane->server->gate, &call->caller, mu_unix_now());
}

static mu_status decode(const mu_served_call *call, grpc_byte_buffer *bytes, mu_request *request) {
    const mu_codec *codec = call->binding->method->request;
    size_t limit = is_stranger(call) ? ANONYMOUS_BYTES : codec->max_request_bytes;
    request->bytes = grpc_byte_buffer_length(bytes);
    if (request->bytes > limit)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a request to %s may take at most %s",
                        call->binding->method->path, mu_format_bytes(limit).text);
    return codec->decode(codec, bytes, &request->message);
}

static mu_status take_request(mu_served_call *call, grpc_byte_buffer *bytes, mu_request **out) {
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *owned = bytes;
    MU_TRY(mu_served_call_recheck(call));
    MU_SCOPED(mu_free_drop) mu_request *request = NULL;
    MU_TRY(MU_NEW(request));
    *request = (mu_request){.call = call, .opening = !owned};
    if (owned)
        MU_TRY(decode(call, owned, request));
    call->holds++;
    call->request_bytes += request->bytes;
    mu_list_append(&call->requests, &request->link);
    *out = MU_TAKE(request);
    return MU_OK;
}

/* Takes `bytes`, which are NULL as the call of a method that greets opens. */
static void dispatch(mu_served_call *call, grpc_byte_buffer *bytes) {
    const mu_binding *binding = call->binding;
    call->heard = true;
    /* gRPC would keep what a stranger sent after its request for as long as it listened. */
    call->input_over = !binding->method->client_streams &&
                       !(is_stranger(call) && mu_method_listens(binding->method));
    mu_request *request = NULL;
    mu_status status = take_request(call, bytes, &request);
    if (mu_failed(status)) {
        mu_served_call_end(call, status);
        return;
    }
    call->holds++;
    status = binding->method->handle(binding->handler, binding->context, request, request->message);
    if (mu_failed(status))
        mu_request_fail(request, status);
    call->holds--;
}

/* A small request may have a large reply, so a caller that does not read must not be answered. */
static void dispatch_if_room(mu_served_call *call, grpc_byte_buffer *bytes) {
    if (mu_tab_line_has_room(&call->line)) {
        dispatch(call, bytes);
        return;
    }
    call->held_back = bytes;
    mu_tab_line_wait(&call->line);
}

/* Takes the message that has arrived, or the end of them. */
static void take_incoming(mu_served_call *call) {
    bool streams = call->binding->method->client_streams;
    if (call->incoming && (streams || !call->heard))
        dispatch_if_room(call, MU_TAKE(call->incoming));
    else if (!call->incoming && (streams || call->heard))
        call->input_over = call->half_closed = true;
    else
        mu_served_call_end(call, MU_ERROR(MU_INVALID_ARGUMENT, "the call has %s request",
                                          call->heard ? "more than one" : "no"));
}

static void on_received(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    mu_served_call *call = MU_OWNER(operation, mu_served_call, receiving);
    if (!call->input_over)
        take_incoming(call);
    grpc_byte_buffer_drop(&call->incoming);
    if (call->half_closed)
        notify_watchers(call);
    mu_served_call_advance(call);
}

static void on_sent(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    mu_served_call *call = MU_OWNER(operation, mu_served_call, sending);
    grpc_byte_buffer_destroy(MU_TAKE(call->outgoing));
    notify_watchers(call);
    mu_served_call_send(call);
    if (call->idle && mu_served_call_is_idle(call))
        call->idle(call->state);
    mu_served_call_advance(call);
}

static void on_closed(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    mu_served_call *call = MU_OWNER(operation, mu_served_call, closing);
    call->status_sent = true;
    if (call->shortcut)
        mu_shortcut_end(call->shortcut);
    mu_served_call_end(call, MU_OK);
    mu_outbox_clear(&call->outbox);
    notify_watchers(call);
    mu_served_call_advance(call);
}

/* The caller sends nothing until it has these headers. */
static void answer_invitation(mu_served_call *call) {
    mu_engine *engine = call->lane->engine;
    bool taken =
        call->binding->method->shortcut && !call->lane->server->tls_only &&
        mu_handover_is_allowed() &&
        !mu_failed(mu_shortcut_give(engine, call->core, &call->invitation, &call->shortcut));
    grpc_metadata header = {.key = grpc_slice_from_static_string(MU_SHORTCUT_HEADER),
                            .value = grpc_slice_from_static_string("1")};
    grpc_op batch = {.op = GRPC_OP_SEND_INITIAL_METADATA,
                     .data.send_initial_metadata = {taken, &header}};
    call->headers_sent = true;
    mu_operation_start(engine, &call->sending, call->core, &batch, 1);
}

static mu_status open_line(mu_served_call *call) {
    const mu_server *server = call->lane->server;
    MU_TRY(call->outcome);
    if (server->closing)
        return MU_SHUTTING_DOWN("server");
    return mu_tab_line_open(&call->lane->tabs, call->caller.id,
                            (size_t)(call->binding - server->bindings), server->binding_count,
                            &call->line);
}

static void start_serving(mu_task *task) {
    mu_served_call *call = MU_OWNER(task, mu_served_call, arrival);
    mu_lane *lane = call->lane;
    mu_list_append(&lane->calls, &call->link);
    mu_status verdict = open_line(call);
    if (mu_failed(verdict))
        mu_served_call_end(call, verdict);
    if (mu_failed(verdict) || is_stranger(call))
        mu_lane_add_loiterer(call);
    grpc_op batch = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server = {&call->cancelled}};
    mu_operation_start(lane->engine, &call->closing, call->core, &batch, 1);
    if (!call->input_over && *call->invitation.text)
        answer_invitation(call);
    if (!call->input_over && call->binding->method->greets)
        dispatch(call, NULL);
    mu_served_call_advance(call);
}

void mu_served_call_begin(mu_lane *lane, grpc_call *core, const mu_admission *admission) {
    mu_served_call *call = NULL;
    if (mu_failed(MU_NEW(call))) {
        grpc_call_cancel_with_status(core, GRPC_STATUS_RESOURCE_EXHAUSTED, "out of memory", NULL);
        grpc_call_unref(core);
        return;
    }
    *call = (mu_served_call){
        .lane = lane,
        .arrival.run = start_serving,
        .review.run = review,
        .core = core,
        .binding = admission->binding,
        .caller = admission->caller,
        .has_token = admission->has_token,
        .started = mu_now(),
        .deadline = admission->deadline,
        .invitation = admission->invitation,
        .receiving.done = on_received,
        .reading.run = read_on,
        .sending.done = on_sent,
        .closing.done = on_closed,
    };
    mu_list_init(&call->requests);
    mu_outbox_init(&call->outbox);
    if (mu_failed(admission->verdict))
        mu_served_call_end(call, admission->verdict);
    lane->server->calls++;
    if (lane->engine == lane->server->engine)
        start_serving(&call->arrival);
    else
        mu_engine_post(lane->engine, &call->arrival);
}
