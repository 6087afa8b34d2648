#include "client/messaging/inflow.h"

#include <inttypes.h>
#include <string.h>

#include "client/messaging/active.h"
#include "client/messaging/backlog.h"
#include "client/messaging/endpoint.h"

void mu_inflow_init(mu_inflow *in, uint64_t seed) {
    *in = (mu_inflow){.credit = MU_WINDOW_BYTES, .offers.seed = seed, .landings.seed = seed};
    mu_list_init(&in->arrivals);
    mu_list_init(&in->unhandled);
}

void mu_inflow_clear(mu_endpoint *endpoint) {
    mu_backlog_adopt(endpoint);
    mu_index_clear(&endpoint->in.offers);
    mu_index_clear(&endpoint->in.landings);
}

uint64_t mu_inflow_take_credit(mu_inflow *in) {
    bool may_be_waiting = in->credit < MU_ITEM_COST + MU_EAGER_BYTES;
    uint64_t credit = may_be_waiting || in->owed >= MU_WINDOW_BYTES / 4 ? in->owed : 0;
    in->owed -= credit;
    in->credit += credit;
    return credit;
}

static void finish(mu_transfer *receive) {
    if (receive->info.length <= receive->size)
        mu_transfer_end(receive, NULL);
    else
        mu_transfer_fail(receive, MU_ERROR(MU_OUT_OF_RANGE,
                                           "the message with tag %" PRIu64
                                           " was truncated: it has %zu bytes, and the buffer %zu",
                                           receive->info.tag, receive->info.length, receive->size));
}

/* Ties a receive to a message, and cuts its size to what will fit. False if that has ended it. */
static bool match(mu_transfer *receive, mu_endpoint *from, const mu_item *item, uint64_t offer) {
    mu_matcher_remove_want(mu_messenger_matcher(receive->messenger, receive->active),
                           &receive->want);
    if (from && from != receive->endpoint)
        mu_transfer_bind(receive, from);
    receive->info.tag = receive->active ? 0 : item->tag;
    receive->info.length = item->size;
    if (receive->active && !mu_active_allocate(receive, item)) {
        if (from && offer)
            mu_outflow_answer(from, MU_PB_ITEM_KIND_DECLINE, offer, 0);
        mu_transfer_fail(receive,
                         MU_ERROR(MU_RESOURCE_EXHAUSTED,
                                  "the allocator of memory kind %u has no room for %zu bytes",
                                  receive->info.memory, receive->info.length));
        return false;
    }
    receive->size = MU_MIN(receive->size, item->size);
    return true;
}

static void accept_offer(mu_transfer *receive, uint64_t offer) {
    mu_endpoint *from = receive->endpoint;
    mu_outflow_answer(from, MU_PB_ITEM_KIND_ACCEPT, offer, receive->size);
    receive->offer = offer;
    mu_index_add(&from->in.landings, &receive->by_offer, (mu_index_key){offer, 0});
    if (receive->handler)
        from->in.handling = receive;
    if (receive->size == 0)
        finish(receive);
}

void mu_inflow_deliver(mu_arrival *arrival, mu_transfer *receive) {
    mu_messenger *messenger = receive->messenger;
    receive->info.rank = arrival->rank;
    if (!match(receive, arrival->from, &arrival->item, arrival->offer)) {
        mu_backlog_release(messenger, arrival);
        return;
    }
    uint64_t offer = arrival->offer;
    if (!offer && receive->size > 0)
        memcpy(receive->buffer, arrival->bytes, receive->size);
    mu_backlog_release(messenger, arrival);
    if (offer)
        accept_offer(receive, offer);
    else
        finish(receive);
}

void mu_inflow_start(mu_transfer *receive) {
    mu_matcher *matcher = mu_messenger_matcher(receive->messenger, receive->active);
    mu_have *waiting = mu_matcher_find_have(matcher, receive->want.pattern);
    if (waiting)
        mu_inflow_deliver(MU_OWNER(waiting, mu_arrival, have), receive);
    else if (receive->endpoint && receive->endpoint->ended)
        mu_transfer_fail(receive, mu_endpoint_refusal(receive->endpoint));
    else
        mu_matcher_add_want(matcher, &receive->want, receive->want.pattern);
}

/* Takes `size` bytes of a parcel that has been seen to have them, and keeps the first `kept`. */
static void take(mu_unread *rest, void *out, size_t kept, size_t size) {
    (void)(mu_unread_take(rest, out, kept) && mu_unread_take(rest, NULL, size - kept));
}

static void land(mu_transfer *receive, mu_endpoint *from, const mu_item *item, uint64_t offer,
                 mu_unread *rest) {
    if (!match(receive, from, item, offer)) {
        take(rest, NULL, 0, mu_item_body(item));
    } else if (offer) {
        accept_offer(receive, offer);
    } else {
        take(rest, receive->buffer, receive->size, item->size);
        finish(receive);
    }
}

static mu_status hold(mu_endpoint *from, const mu_item *item, uint64_t offer, mu_unread *rest) {
    mu_arrival *arrival = NULL;
    MU_TRY(mu_backlog_hold(from, item, offer, &arrival));
    take(rest, arrival->bytes, mu_item_body(item), mu_item_body(item));
    if (!mu_active_claim(from->messenger, arrival))
        mu_matcher_add_have(mu_messenger_matcher(from->messenger, mu_item_is_active(item)),
                            &arrival->have, item->tag, from->source);
    return MU_OK;
}

mu_status mu_inflow_hear_message(mu_endpoint *endpoint, const mu_item *item, mu_unread *rest) {
    mu_messenger *messenger = endpoint->messenger;
    mu_inflow *in = &endpoint->in;
    if (item->size > messenger->options.max_message_bytes ||
        mu_item_body(item) > MU_MIN(MU_EAGER_BYTES, mu_unread_size(rest)))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a message is too large, or is cut short");
    if (mu_item_cost(item) > in->credit)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a message was sent without credit");
    in->credit -= mu_item_cost(item);
    uint64_t offer = mu_item_is_offer(item) ? ++in->offered : 0;
    mu_want *want = mu_matcher_find_want(mu_messenger_matcher(messenger, mu_item_is_active(item)),
                                         item->tag, endpoint->source);
    if (offer && endpoint->closing)
        mu_outflow_answer(endpoint, MU_PB_ITEM_KIND_DECLINE, offer, 0);
    else if (want)
        land(MU_OWNER(want, mu_transfer, want), endpoint, item, offer, rest);
    else
        return hold(endpoint, item, offer, rest);
    in->owed += mu_item_cost(item);
    return MU_OK;
}

static mu_transfer *find_landing(mu_inflow *in, uint64_t offer) {
    mu_index_entry *found = mu_index_find(&in->landings, (mu_index_key){offer, 0});
    return found ? MU_OWNER(found, mu_transfer, by_offer) : NULL;
}

mu_status mu_inflow_hear_chunk(mu_endpoint *endpoint, const mu_item *item, mu_unread *rest) {
    mu_transfer *receive = find_landing(&endpoint->in, item->tag);
    if (item->size > mu_unread_size(rest) ||
        (receive && item->size > receive->size - receive->moved))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a chunk is too large, or is cut short");
    if (!receive) {
        take(rest, NULL, 0, item->size);
        return MU_OK;
    }
    take(rest, receive->buffer + receive->moved, item->size, item->size);
    if ((receive->moved += item->size) == receive->size)
        finish(receive);
    return MU_OK;
}

void mu_inflow_hear_retract(mu_endpoint *endpoint, const mu_item *item) {
    mu_index_entry *held = mu_index_find(&endpoint->in.offers, (mu_index_key){item->tag, 0});
    mu_transfer *receive = find_landing(&endpoint->in, item->tag);
    if (held)
        mu_backlog_release(endpoint->messenger, MU_OWNER(held, mu_arrival, by_offer));
    if (receive)
        mu_transfer_fail(
            receive, MU_ERROR(MU_ABORTED, "%s cancelled the message on its way", endpoint->title));
}

void mu_inflow_decline_offers(mu_endpoint *endpoint) {
    MU_LIST_EACH (at, &endpoint->in.arrivals) {
        mu_arrival *arrival = MU_OWNER(at, mu_arrival, link);
        if (!arrival->offer)
            continue;
        mu_outflow_answer(endpoint, MU_PB_ITEM_KIND_DECLINE, arrival->offer, 0);
        mu_backlog_release(endpoint->messenger, arrival);
    }
}
