/* Calls, and their batches of operations. */
#include "base/text.h"
#include "world/grpc.h"

typedef struct frame {
    sim_packet packet;
    grpc_call *call;           /* the end that it is for */
    grpc_byte_buffer *message; /* NULL for the last that the client sends */
    bool answered;
    grpc_status_code code;
    grpc_slice details;
} frame;

static sim_call_note last_call;

sim_call_note sim_last_call(void) {
    return last_call;
}

static frame *frame_of(sim_packet *packet) {
    return MU_OWNER(packet, frame, packet);
}

static void send_frame(const grpc_call *from, void (*arrive)(sim_packet *, sim_socket *),
                       frame contents) {
    frame *sent = SIM_NEW(frame);
    *sent = contents;
    sent->packet.arrive = arrive;
    sent->call = from->peer;
    sim_send(&from->connection->socket, &sent->packet);
}

static grpc_slice copy_slice(grpc_slice slice) {
    return grpc_slice_from_copied_buffer((char *)GRPC_SLICE_START_PTR(slice),
                                         GRPC_SLICE_LENGTH(slice));
}

static grpc_metadata_array copy_metadata(const grpc_metadata *items, size_t count) {
    grpc_metadata_array copy = {count, count, gpr_zalloc(count * sizeof *items)};
    for (size_t i = 0; i < count; i++)
        copy.metadata[i] =
            (grpc_metadata){.key = copy_slice(items[i].key), .value = copy_slice(items[i].value)};
    return copy;
}

static void report_end(const grpc_call *call, const grpc_op *op) {
    if (!call->is_client) {
        *op->data.recv_close_on_server.cancelled = !call->answered;
        return;
    }
    grpc_metadata trailer = {.key = grpc_slice_from_static_string(MU_ANSWERED)};
    *op->data.recv_status_on_client.trailing_metadata = copy_metadata(&trailer, call->answered);
    *op->data.recv_status_on_client.status = call->code;
    *op->data.recv_status_on_client.status_details = call->details;
}

/* Completes what can be. A status waits behind the messages that came before it. */
static void settle(grpc_call *call) {
    if (call->reading.tag && (call->input_over || !mu_list_is_empty(&call->inbox))) {
        mu_list *link = mu_list_pop(&call->inbox);
        *call->reading.op.data.recv_message.recv_message =
            link ? MU_OWNER(link, frame, packet.link)->message : NULL;
        sim_queue_post(call->queue, MU_TAKE(call->reading.tag), true);
    }
    if (call->closing.tag && call->ended && mu_list_is_empty(&call->inbox)) {
        report_end(call, &call->closing.op);
        sim_queue_post(call->queue, MU_TAKE(call->closing.tag), true);
    }
}

static void end_call(grpc_call *call, frame how) {
    if (!call->is_client || !how.answered)
        mu_list_init(&call->inbox);
    if (!call->ended) {
        call->ended = call->input_over = true;
        call->answered = how.answered;
        call->code = how.code;
        call->details = how.details;
        mu_list_remove(&call->link);
        mu_list_remove(&call->deadline.link);
    }
    settle(call);
    if (call->connection->retired && mu_list_is_empty(&call->connection->calls))
        sim_close(&call->connection->socket, "Socket closed");
}

static void on_end(sim_packet *packet, sim_socket *socket) {
    if (!frame_of(packet)->call->ended)
        end_call(frame_of(packet)->call, *frame_of(packet));
}

static void end_both(grpc_call *call, frame how) {
    if (!call->ended)
        send_frame(call, on_end, how);
    end_call(call, how);
}

static frame failure(grpc_status_code code, const char *message) {
    return (frame){.code = code, .details = grpc_slice_from_copied_string(message)};
}

static void on_deadline(sim_alarm *alarm) {
    end_both(MU_OWNER(alarm, grpc_call, deadline),
             failure(GRPC_STATUS_DEADLINE_EXCEEDED, "Deadline Exceeded"));
}

void sim_link_fail_calls(sim_socket *socket, const char *cause) {
    MU_LIST_EACH (at, &MU_OWNER(socket, sim_link, socket)->calls)
        end_call(MU_OWNER(at, grpc_call, link), failure(GRPC_STATUS_UNAVAILABLE, cause));
}

static void on_message(sim_packet *packet, sim_socket *socket) {
    grpc_call *call = frame_of(packet)->call;
    if (!frame_of(packet)->message)
        call->input_over = true;
    else if (!call->ended)
        mu_list_append(&call->inbox, &packet->link);
    settle(call);
}

/* What crosses the wire is a span, so a request that was held up gets all of its time again. */
static void begin_call(grpc_call *call) {
    mu_list_append(&call->connection->calls, &call->link);
    call->deadline = (sim_alarm){on_deadline, .when = MU_NEVER};
    if (call->timeout != MU_NEVER)
        sim_alarm_set(&call->deadline, sim_now() + call->timeout);
}

static void on_headers(sim_packet *packet, sim_socket *socket) {
    begin_call(frame_of(packet)->call);
    sim_server_take(frame_of(packet)->call);
}

grpc_call *sim_call_create(sim_link *connection, grpc_completion_queue *queue, grpc_slice path,
                           mu_time deadline) {
    grpc_call *call = SIM_NEW(grpc_call);
    mu_time timeout = deadline == MU_NEVER ? MU_NEVER : deadline - sim_now();
    *call = (grpc_call){
        .connection = connection, .is_client = true, .queue = queue, .timeout = timeout};
    if (!connection)
        return call;
    last_call = (sim_call_note){sim_now(), sim_current_process(), path};
    call->peer = SIM_NEW(grpc_call);
    *call->peer = (grpc_call){.connection = MU_OWNER(connection->socket.peer, sim_link, socket),
                              .peer = call,
                              .path = path,
                              .timeout = timeout};
    mu_list_init(&call->inbox);
    mu_list_init(&call->peer->inbox);
    begin_call(call);
    return call;
}

/* The sender may reuse its memory once it has been sent. */
static grpc_byte_buffer *copy_message(grpc_byte_buffer *message) {
    grpc_byte_buffer_reader reader;
    grpc_byte_buffer_reader_init(&reader, message);
    grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    grpc_byte_buffer *copy = grpc_raw_byte_buffer_create(&bytes, 1);
    grpc_slice_unref(bytes);
    return copy;
}

static void perform_send(grpc_call *call, const grpc_op *op) {
    if (op->op == GRPC_OP_SEND_INITIAL_METADATA && call->is_client) {
        call->peer->headers = copy_metadata(op->data.send_initial_metadata.metadata,
                                            op->data.send_initial_metadata.count);
        send_frame(call, on_headers, (frame){0});
    } else if (op->op == GRPC_OP_SEND_MESSAGE) {
        send_frame(call, on_message,
                   (frame){.message = copy_message(op->data.send_message.send_message)});
    } else if (op->op == GRPC_OP_SEND_CLOSE_FROM_CLIENT) {
        send_frame(call, on_message, (frame){0});
    } else if (op->op == GRPC_OP_SEND_STATUS_FROM_SERVER) {
        end_both(call,
                 (frame){.answered = true,
                         .code = op->data.send_status_from_server.status,
                         .details = copy_slice(*op->data.send_status_from_server.status_details)});
    }
}

/* common/rpc puts a batch's sends first, and then what it waits for. */
STAND_IN(grpc_call_error, grpc_call_start_batch, grpc_call *call, const grpc_op *batch,
         size_t count, void *tag, void *reserved) {
    bool open = !call->ended;
    const grpc_op *op = batch;
    for (; count > 0 && op->op < GRPC_OP_RECV_MESSAGE; op++, count--)
        if (open)
            perform_send(call, op);
    if (count == 0) {
        sim_queue_post(call->queue, tag, open);
        return GRPC_CALL_OK;
    }
    __typeof__(&call->reading) slot =
        op->op == GRPC_OP_RECV_MESSAGE ? &call->reading : &call->closing;
    SIM_CHECK(!slot->tag, "a call has two operations of one kind");
    slot->tag = tag;
    slot->op = *op;
    settle(call);
    return GRPC_CALL_OK;
}

STAND_IN(grpc_call_error, grpc_call_cancel_with_status, grpc_call *call, grpc_status_code code,
         const char *message, void *reserved) {
    end_both(call, failure(code, message));
    return GRPC_CALL_OK;
}

STAND_IN(grpc_call_error, grpc_call_cancel, grpc_call *call, void *reserved) {
    return grpc_call_cancel_with_status(call, GRPC_STATUS_CANCELLED, "CANCELLED", NULL);
}

STAND_IN(void, grpc_call_unref, grpc_call *call) {
    if (call->connection && !call->ended)
        grpc_call_cancel(call, NULL);
}

STAND_IN(char *, grpc_call_get_peer, grpc_call *call) {
    const sim_socket *peer = call->connection->socket.peer;
    char *uri = NULL;
    SIM_MUST(mu_text_format(&uri, "ipv4:%s", sim_address_of(peer->host, peer->port).text));
    return uri;
}
