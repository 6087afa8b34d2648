#include "client/messaging/outflow.h"

#include <string.h>

#include "base/text.h"
#include "client/messaging/endpoint.h"

/* Small enough to be in the cache still when it is encrypted. */
#define CHUNK_BYTES (512 * MU_KIB)
#define MOST_ANSWER_BYTES (1024 * sizeof(mu_item))

/* Shared memory can take parcels as fast as they are made. After so many, other work gets a turn.
 */
enum {
    PARCELS_PER_TURN = 8
};

/* The next parcel: small items, and then perhaps one chunk. */
typedef struct draft {
    uint8_t *staged;
    size_t size;
    mu_transfer *chunked;
    size_t chunk_size;
} draft;

void mu_outflow_init(mu_outflow *out) {
    *out = (mu_outflow){.credit = MU_WINDOW_BYTES};
    mu_list_init(&out->queued);
    mu_list_init(&out->unfinished);
    mu_list_init(&out->flushing);
    mu_list_init(&out->accepted);
}

void mu_outflow_clear(mu_outflow *out) {
    mu_index_clear(&out->offers);
    mu_buffer_clear(&out->answers);
}

static mu_transfer *first_in(const mu_list *list) {
    return mu_list_is_empty(list) ? NULL : MU_OWNER(list->next, mu_transfer, link);
}

static void move_to(mu_list *list, mu_transfer *transfer) {
    mu_list_remove(&transfer->link);
    mu_list_append(list, &transfer->link);
}

bool mu_outflow_is_owing(const mu_outflow *out) {
    return out->confirmed < out->last_laden || !mu_list_is_empty(&out->queued) ||
           !mu_list_is_empty(&out->unfinished);
}

static void begin_flushing(mu_outflow *out, mu_transfer *flush) {
    if (mu_failed(out->loss) && mu_transfer_is_heeded(flush)) {
        mu_transfer_fail(flush, out->loss);
        out->loss = MU_OK;
        return;
    }
    flush->parcels = out->last_laden;
    out->wants_receipt |= out->confirmed < flush->parcels;
    move_to(&out->flushing, flush);
}

void mu_outflow_settle(mu_endpoint *endpoint) {
    mu_outflow *out = &endpoint->out;
    mu_transfer *next = NULL;
    while ((next = first_in(&out->queued)) && next->kind == MU_FLUSH)
        move_to(&out->unfinished, next);
    while ((next = first_in(&out->unfinished)) && next->kind == MU_FLUSH)
        begin_flushing(out, next);
    while ((next = first_in(&out->flushing)) && next->parcels <= out->confirmed)
        mu_transfer_end(next, NULL);
}

void mu_outflow_start(mu_transfer *transfer) {
    mu_endpoint *endpoint = transfer->endpoint;
    /* A peer that has said goodbye may hold all that a flush asks about, or may yet say so. */
    bool answerable = transfer->kind == MU_FLUSH && !mu_failed(endpoint->outcome) &&
                      (endpoint->wire || !mu_outflow_is_owing(&endpoint->out));
    if (endpoint->ended && !answerable) {
        mu_transfer_fail(transfer, mu_endpoint_refusal(endpoint));
        return;
    }
    mu_list_append(&endpoint->out.queued, &transfer->link);
    mu_endpoint_stir(endpoint);
}

void mu_outflow_answer(mu_endpoint *endpoint, mu_pb_item_kind kind, uint64_t offer, uint64_t size) {
    mu_item item = {kind, .tag = offer, .size = size};
    if (endpoint->said_bye || endpoint->ended)
        return;
    endpoint->starved |= mu_failed(mu_buffer_append(&endpoint->out.answers, &item, sizeof item));
    mu_endpoint_stir(endpoint);
}

static mu_transfer *find_offer(mu_outflow *out, uint64_t number) {
    mu_index_entry *found = mu_index_find(&out->offers, (mu_index_key){number, 0});
    return found ? MU_OWNER(found, mu_transfer, by_offer) : NULL;
}

mu_status mu_outflow_hear_accept(mu_endpoint *endpoint, const mu_item *item) {
    mu_transfer *send = find_offer(&endpoint->out, item->tag);
    if (!send)
        return MU_OK;
    if (item->size > send->size || mu_list_is_linked(&send->turn))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "an offer was accepted twice, or for more than it has");
    send->size = item->size;
    if (send->size == 0)
        mu_transfer_end(send, NULL);
    else
        mu_list_append(&endpoint->out.accepted, &send->turn);
    return MU_OK;
}

void mu_outflow_hear_decline(mu_endpoint *endpoint, const mu_item *item) {
    mu_transfer *send = find_offer(&endpoint->out, item->tag);
    if (send)
        mu_transfer_fail(send, MU_ERROR(MU_ABORTED,
                                        "%s turned the message down: it has closed the endpoint, "
                                        "cancelled its receive, or has no memory",
                                        endpoint->title));
}

/* Keeps room for the few items that are put without asking. */
static bool has_room(const draft *parcel, size_t body) {
    return parcel->size + body + 4 * sizeof(mu_item) <= MU_STAGING_BYTES;
}

static void put(draft *parcel, const void *bytes, size_t size) {
    if (size > 0)
        memcpy(parcel->staged + parcel->size, bytes, size);
    parcel->size += size;
}

static void put_item(draft *parcel, mu_pb_item_kind kind, uint64_t tag, uint64_t size) {
    put(parcel, &(mu_item){kind, .tag = tag, .size = size}, sizeof(mu_item));
}

static void put_answers(mu_endpoint *endpoint, draft *parcel) {
    mu_buffer *answers = &endpoint->out.answers;
    size_t size = MU_MIN(answers->size, MOST_ANSWER_BYTES);
    put(parcel, mu_buffer_data(answers), size);
    mu_buffer_consume(answers, size);
    /* Credit waits behind them, or a peer that reads nothing could have them pile up. */
    uint64_t credit = answers->size == 0 ? mu_inflow_take_credit(&endpoint->in) : 0;
    if (credit > 0)
        put_item(parcel, MU_PB_ITEM_KIND_CREDIT, 0, credit);
}

static mu_item item_for(const mu_transfer *send) {
    static const mu_pb_item_kind kinds[2][2] = {
        {MU_PB_ITEM_KIND_TAGGED, MU_PB_ITEM_KIND_TAGGED_OFFER},
        {MU_PB_ITEM_KIND_ACTIVE, MU_PB_ITEM_KIND_ACTIVE_OFFER}};
    return (mu_item){kinds[send->active][send->size > MU_EAGER_BYTES], send->info.memory,
                     send->info.tag, send->size};
}

/* False if it must wait. */
static bool put_send(mu_endpoint *endpoint, mu_transfer *send, draft *parcel) {
    mu_outflow *out = &endpoint->out;
    if (send->size > out->max_message_bytes) {
        mu_transfer_fail(send,
                         MU_ERROR(MU_RESOURCE_EXHAUSTED,
                                  "the message has %zu bytes, and %s takes at most %s", send->size,
                                  endpoint->title, mu_format_bytes(out->max_message_bytes).text));
        return true;
    }
    mu_item item = item_for(send);
    if (mu_item_cost(&item) > out->credit || !has_room(parcel, mu_item_body(&item)))
        return false;
    out->credit -= mu_item_cost(&item);
    put(parcel, &item, sizeof item);
    if (mu_item_is_offer(&item)) {
        send->offer = ++out->offered;
        mu_index_add(&out->offers, &send->by_offer, (mu_index_key){send->offer, 0});
        move_to(&out->unfinished, send);
    } else {
        put(parcel, send->buffer, send->size);
        out->last_laden = out->parcels + 1;
        mu_transfer_end(send, NULL);
    }
    return true;
}

static void put_messages(mu_endpoint *endpoint, draft *parcel) {
    mu_outflow *out = &endpoint->out;
    do
        mu_outflow_settle(endpoint);
    while (first_in(&out->queued) && put_send(endpoint, first_in(&out->queued), parcel));
    if (out->wants_receipt)
        put_item(parcel, MU_PB_ITEM_KIND_FLUSH, 0, 0);
    out->wants_receipt = false;
    if (mu_list_is_empty(&out->accepted))
        return;
    mu_transfer *send = parcel->chunked = MU_OWNER(out->accepted.next, mu_transfer, turn);
    parcel->chunk_size = MU_MIN(send->size - send->moved, CHUNK_BYTES);
    put_item(parcel, MU_PB_ITEM_KIND_CHUNK, send->offer, parcel->chunk_size);
    out->last_laden = out->parcels + 1;
}

static void compose(mu_endpoint *endpoint, draft *parcel) {
    if (endpoint->in.owes_receipt)
        put_item(parcel, MU_PB_ITEM_KIND_RECEIPT, endpoint->in.parcels, 0);
    endpoint->in.owes_receipt = false;
    if (endpoint->said_bye)
        return;
    put_answers(endpoint, parcel);
    put_messages(endpoint, parcel);
    if (mu_endpoint_may_say_bye(endpoint)) {
        put_item(parcel, MU_PB_ITEM_KIND_BYE, endpoint->in.parcels, 0);
        mu_endpoint_note_bye(endpoint);
    }
}

/* The chunk is copied, so that a cancelled send's buffer is free at once, whatever gRPC still
 * holds. */
static mu_status dispatch(mu_endpoint *endpoint, const draft *parcel) {
    MU_SCOPED(mu_blob_drop) mu_blob *items = NULL;
    MU_TRY(mu_blob_create(parcel->size + parcel->chunk_size, &items));
    memcpy(items->data, parcel->staged, parcel->size);
    mu_transfer *send = parcel->chunked;
    if (send)
        memcpy(items->data + parcel->size, send->buffer + send->moved, parcel->chunk_size);
    MU_TRY(mu_wire_send(endpoint->wire, items));
    endpoint->out.parcels++;
    if (send && (send->moved += parcel->chunk_size) == send->size)
        mu_transfer_end(send, NULL);
    return MU_OK;
}

mu_status mu_outflow_pump(mu_endpoint *endpoint) {
    mu_engine *engine = endpoint->messenger->helm.engine;
    for (int i = 0; i < PARCELS_PER_TURN; i++) {
        draft parcel = {.staged = endpoint->messenger->staging};
        if (mu_wire_is_idle(endpoint->wire))
            compose(endpoint, &parcel);
        if (parcel.size == 0)
            return MU_OK;
        MU_TRY(dispatch(endpoint, &parcel));
        mu_engine_expect_soon(engine);
    }
    mu_timer_set(engine, &endpoint->next_turn, 0);
    return MU_OK;
}
