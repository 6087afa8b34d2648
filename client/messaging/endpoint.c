#include "client/messaging/endpoint.h"

#include <inttypes.h>

#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/messaging/active.h"
#include "client/messaging/dialler.h"
#include "client/messaging/submit.h"

/* Below this, a source is a rank and 1. */
#define FIRST_UNPAIRED_SOURCE (UINT64_C(1) << 32)

static void take_turn(mu_timer *timer) {
    mu_endpoint_stir(MU_OWNER(timer, mu_endpoint, next_turn));
}

mu_status mu_endpoint_create(mu_messenger *messenger, int64_t rank, mu_endpoint **out) {
    mu_endpoint *endpoint = NULL;
    MU_TRY(mu_messenger_check_open(messenger));
    MU_TRY(MU_NEW(endpoint));
    endpoint->messenger = messenger;
    endpoint->holds = 1;
    endpoint->rank = rank;
    endpoint->next_turn.fire = take_turn;
    endpoint->source =
        rank >= 0 ? (uint64_t)rank + 1 : FIRST_UNPAIRED_SOURCE + ++messenger->sources;
    mu_list_init(&endpoint->transfers);
    mu_outflow_init(&endpoint->out);
    mu_inflow_init(&endpoint->in, messenger->tagged.exact.seed);
    mu_list_append(&messenger->endpoints, &endpoint->link);
    if (rank >= 0)
        mu_index_add(&messenger->by_rank, &endpoint->by_rank, (mu_index_key){(uint64_t)rank, 0});
    *out = endpoint;
    return MU_OK;
}

mu_endpoint *mu_endpoint_of_rank(mu_messenger *messenger, uint32_t rank) {
    mu_index_entry *found = mu_index_find(&messenger->by_rank, (mu_index_key){rank, 0});
    return found ? MU_OWNER(found, mu_endpoint, by_rank) : NULL;
}

void mu_endpoint_let_go(mu_endpoint *endpoint) {
    if (--endpoint->holds > 0)
        return;
    /* Messages for a handler that has only just come are its last business. */
    if (!mu_list_is_empty(&endpoint->in.unhandled)) {
        mu_endpoint_stir(endpoint);
        return;
    }
    if (mu_failed(endpoint->out.loss))
        endpoint->messenger->loss = endpoint->out.loss;
    mu_inflow_clear(endpoint);
    mu_outflow_clear(&endpoint->out);
    mu_list_remove(&endpoint->link);
    mu_list_remove(&endpoint->stirred);
    mu_timer_cancel(&endpoint->next_turn);
    free(endpoint);
}

static void drop_hold(mu_endpoint **endpoint) {
    mu_endpoint_let_go(*endpoint);
}

static mu_endpoint *take_hold(mu_endpoint *endpoint) {
    endpoint->holds++;
    return endpoint;
}

/* Keeps it from being freed before the end of the enclosing block. */
#define HOLD(endpoint) \
    MU_SCOPED(drop_hold) __attribute__((unused)) mu_endpoint *held = take_hold(endpoint)

mu_endpoint *mu_endpoint_hand_out(mu_endpoint *endpoint) {
    endpoint->handles++;
    endpoint->closing = false;
    return take_hold(endpoint);
}

static void call_back(mu_task *task) {
    mu_endpoint *endpoint = MU_OWNER(task, mu_endpoint, notice);
    pthread_mutex_t *lock = &endpoint->messenger->helm.lock;
    void (*closed)(void *, mu_status) = MU_TAKE(endpoint->closed);
    void *context = endpoint->closed_context;
    pthread_mutex_unlock(lock);
    if (closed)
        closed(context, endpoint->outcome);
    pthread_mutex_lock(lock);
    mu_endpoint_let_go(endpoint);
}

static void notify_if_due(mu_endpoint *endpoint) {
    if (!endpoint->ended || !endpoint->closed || mu_list_is_linked(&endpoint->notice.link))
        return;
    take_hold(endpoint)->notice.run = call_back;
    mu_helm_notify(&endpoint->messenger->helm, &endpoint->notice);
}

mu_status mu_endpoint_refusal(const mu_endpoint *endpoint) {
    if (mu_failed(endpoint->outcome))
        return endpoint->outcome;
    return MU_ERROR(MU_ABORTED, "%s has closed the endpoint", endpoint->title);
}

/* A flush that only awaits a receipt is spared while one may still come. */
static void fail_transfers(mu_endpoint *endpoint) {
    if (endpoint->wire)
        mu_outflow_settle(endpoint);
    mu_status refusal = mu_endpoint_refusal(endpoint);
    MU_LIST_EACH (at, &endpoint->transfers) {
        mu_transfer *transfer = MU_OWNER(at, mu_transfer, sibling);
        if (!endpoint->wire || !transfer->parcels)
            mu_transfer_end(transfer, &refusal);
    }
}

static void end(mu_endpoint *endpoint, mu_status outcome) {
    endpoint->ended = true;
    endpoint->outcome = outcome;
    mu_index_remove(&endpoint->messenger->by_rank, &endpoint->by_rank);
    mu_inflow_decline_offers(endpoint);
    fail_transfers(endpoint);
    mu_active_serve(endpoint);
    notify_if_due(endpoint);
    mu_helm_announce(&endpoint->messenger->helm);
}

/* It has neither a dialler nor a wire any more. */
static void retire(mu_endpoint *endpoint, mu_status outcome) {
    mu_messenger *messenger = endpoint->messenger;
    if (endpoint->closing && mu_failed(outcome) && mu_outflow_is_owing(&endpoint->out))
        messenger->loss = mu_within(outcome, "not all that was sent is known to have arrived");
    if (endpoint->ended) {
        mu_outflow_settle(endpoint);
        fail_transfers(endpoint);
    } else {
        end(endpoint, outcome);
    }
    mu_helm_announce(&messenger->helm);
    mu_endpoint_let_go(endpoint);
}

void mu_endpoint_cut(mu_endpoint *endpoint, mu_status outcome) {
    mu_dialler_drop(&endpoint->dialler);
    if (endpoint->wire)
        mu_wire_cut(MU_TAKE(endpoint->wire), MU_ERROR(MU_UNAVAILABLE, "the connection was closed"));
    retire(endpoint, outcome);
}

static void hear_bye(mu_endpoint *endpoint) {
    endpoint->heard_bye = true;
    /* Otherwise its own goodbye is the receipt. */
    endpoint->in.owes_receipt |= endpoint->said_bye;
    end(endpoint, MU_OK);
}

static mu_status hear_item(mu_endpoint *endpoint, const mu_item *item, mu_unread *rest) {
    mu_outflow *out = &endpoint->out;
    if (endpoint->heard_bye && item->kind != MU_PB_ITEM_KIND_RECEIPT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "an item came after a goodbye");
    switch (item->kind) {
    case MU_PB_ITEM_KIND_TAGGED:
    case MU_PB_ITEM_KIND_ACTIVE:
    case MU_PB_ITEM_KIND_TAGGED_OFFER:
    case MU_PB_ITEM_KIND_ACTIVE_OFFER:
        return mu_inflow_hear_message(endpoint, item, rest);
    case MU_PB_ITEM_KIND_CHUNK:
        return mu_inflow_hear_chunk(endpoint, item, rest);
    case MU_PB_ITEM_KIND_ACCEPT:
        return mu_outflow_hear_accept(endpoint, item);
    case MU_PB_ITEM_KIND_DECLINE:
        mu_outflow_hear_decline(endpoint, item);
        return MU_OK;
    case MU_PB_ITEM_KIND_RETRACT:
        mu_inflow_hear_retract(endpoint, item);
        return MU_OK;
    case MU_PB_ITEM_KIND_CREDIT:
        out->credit += MU_MIN(item->size, MU_WINDOW_BYTES - out->credit);
        return MU_OK;
    case MU_PB_ITEM_KIND_FLUSH:
        endpoint->in.owes_receipt = true;
        return MU_OK;
    case MU_PB_ITEM_KIND_RECEIPT:
    case MU_PB_ITEM_KIND_BYE:
        out->confirmed = MU_MIN(item->tag, out->parcels);
        if (item->kind == MU_PB_ITEM_KIND_BYE)
            hear_bye(endpoint);
        return MU_OK;
    default:
        return MU_ERROR(MU_INVALID_ARGUMENT, "an item is of the unknown kind %u", item->kind);
    }
}

static mu_status on_parcel(void *context, mu_unread *items) {
    mu_endpoint *endpoint = context;
    endpoint->in.parcels++;
    mu_endpoint_stir(endpoint);
    mu_helm_announce(&endpoint->messenger->helm);
    mu_engine_expect_soon(endpoint->messenger->helm.engine);
    for (mu_item item; mu_unread_take(items, &item, sizeof item);)
        MU_TRY(hear_item(endpoint, &item, items));
    return mu_unread_size(items) == 0 ? MU_OK
                                      : MU_ERROR(MU_INVALID_ARGUMENT, "an item is cut short");
}

static void on_idle(void *endpoint) {
    mu_endpoint_stir(endpoint);
}

static mu_status explain_loss(const mu_endpoint *endpoint, mu_status status) {
    const mu_passport *passport = &endpoint->messenger->passport;
    MU_TRY(mu_gate_recheck(passport->gate, &endpoint->peer, mu_unix_now()));
    MU_TRY(mu_gate_recheck(passport->gate, &passport->credentials.identity, mu_unix_now()));
    if (mu_failed(status) && status.code != MU_UNAVAILABLE)
        return status;
    return MU_ERROR(MU_UNAVAILABLE, "it has died, or has not answered for %g s",
                    endpoint->messenger->options.peer_timeout_s);
}

static void on_wire_ended(void *context, mu_status status) {
    mu_endpoint *endpoint = context;
    endpoint->wire = NULL;
    bool parted =
        endpoint->heard_bye || (endpoint->said_bye && !mu_outflow_is_owing(&endpoint->out));
    retire(endpoint,
           parted ? MU_OK : mu_within(explain_loss(endpoint, status), "lost %s", endpoint->title));
}

void mu_endpoint_connect(mu_endpoint *endpoint, mu_wire *wire, const mu_identity *peer,
                         uint64_t max_message_bytes) {
    static const mu_wire_events events = {on_parcel, on_idle, on_wire_ended};
    mu_wire_hand_to(wire, &events, endpoint);
    endpoint->wire = wire;
    endpoint->connected = true;
    endpoint->shared_memory = mu_wire_has_shortcut(wire);
    endpoint->peer = *peer;
    endpoint->rank = peer->scope.has_rank ? (int64_t)peer->scope.rank : -1;
    endpoint->out.max_message_bytes = max_message_bytes;
    *endpoint->title = '\0';
    if (endpoint->rank >= 0)
        mu_text_append(endpoint->title, sizeof endpoint->title, "rank %" PRId64, endpoint->rank);
    else
        mu_text_append(endpoint->title, sizeof endpoint->title, "peer %s", peer->id);
    mu_text_append(endpoint->title, sizeof endpoint->title, " at %s", mu_wire_address(wire).text);
    mu_dialler_drop(&endpoint->dialler);
    mu_endpoint_stir(endpoint);
    mu_helm_announce(&endpoint->messenger->helm);
}

bool mu_endpoint_may_say_bye(const mu_endpoint *endpoint) {
    return endpoint->heard_bye || (endpoint->closing && mu_list_is_empty(&endpoint->transfers) &&
                                   endpoint->out.answers.size == 0);
}

void mu_endpoint_note_bye(mu_endpoint *endpoint) {
    endpoint->said_bye = true;
    mu_index_remove(&endpoint->messenger->by_rank, &endpoint->by_rank);
}

static mu_status work_wire(mu_endpoint *endpoint) {
    if (endpoint->starved)
        return mu_allocated(NULL);
    MU_TRY(mu_outflow_pump(endpoint));
    if (endpoint->said_bye && endpoint->heard_bye && !endpoint->in.owes_receipt &&
        !mu_outflow_is_owing(&endpoint->out) && !endpoint->finishing) {
        endpoint->finishing = true;
        mu_wire_finish(endpoint->wire);
    }
    return MU_OK;
}

void mu_endpoint_tend(mu_endpoint *endpoint) {
    HOLD(endpoint);
    mu_active_serve(endpoint);
    mu_outflow_settle(endpoint);
    if (endpoint->wire) {
        mu_status status = work_wire(endpoint);
        if (mu_failed(status))
            mu_endpoint_cut(endpoint, status);
    } else if (endpoint->dialler && !mu_dialler_is_committed(endpoint->dialler) &&
               endpoint->closing && mu_list_is_empty(&endpoint->transfers)) {
        mu_endpoint_cut(endpoint, MU_OK);
    }
    mu_list_remove(&endpoint->stirred);
}

void mu_endpoint_begin_closing(mu_endpoint *endpoint) {
    endpoint->closing = true;
    mu_inflow_decline_offers(endpoint);
    MU_LIST_EACH (at, &endpoint->transfers) {
        mu_transfer *transfer = MU_OWNER(at, mu_transfer, sibling);
        if (transfer->kind == MU_RECEIVE && !transfer->offer)
            mu_transfer_fail(transfer, MU_ERROR(MU_CANCELLED, "the endpoint was closed"));
    }
    mu_endpoint_stir(endpoint);
}

void mu_endpoint_take_back(mu_endpoint *endpoint) {
    if (--endpoint->handles == 0)
        mu_endpoint_begin_closing(endpoint);
    mu_endpoint_let_go(endpoint);
}

void mu_endpoint_close(mu_endpoint *endpoint) {
    if (!endpoint)
        return;
    MU_ENTER(endpoint->messenger);
    mu_submit_delayed(endpoint->messenger);
    mu_endpoint_take_back(endpoint);
}

void mu_endpoint_on_close(mu_endpoint *endpoint, void (*closed)(void *context, mu_status status),
                          void *context) {
    MU_ENTER(endpoint->messenger);
    endpoint->closed = closed;
    endpoint->closed_context = context;
    notify_if_due(endpoint);
}

mu_status mu_endpoint_get_info(mu_endpoint *endpoint, mu_endpoint_info *out) {
    MU_ENTER(endpoint->messenger);
    mu_endpoint_info info = {.connected = endpoint->connected,
                             .ended = endpoint->ended,
                             .rank = endpoint->rank,
                             .shared_memory = endpoint->shared_memory};
    MU_SET_TEXT(info.peer_id, endpoint->peer.id);
    return mu_write_sized(out, &info, sizeof info);
}
