#include "client/messaging/backlog.h"

#include "base/text.h"
#include "client/messaging/endpoint.h"

_Static_assert(sizeof(mu_arrival) <= MU_ITEM_COST, "a message costs what it takes");

static void give_credit_back(mu_arrival *arrival) {
    mu_list_remove(&arrival->overflow);
    arrival->from->in.owed += mu_item_cost(&arrival->item);
    mu_endpoint_stir(arrival->from);
}

static void fill_pool(mu_messenger *messenger) {
    while (!mu_list_is_empty(&messenger->overflow)) {
        mu_arrival *oldest = MU_OWNER(messenger->overflow.next, mu_arrival, overflow);
        if (messenger->pooled + mu_item_cost(&oldest->item) > messenger->options.unmatched_bytes)
            return;
        messenger->pooled += mu_item_cost(&oldest->item);
        give_credit_back(oldest);
    }
}

mu_status mu_backlog_hold(mu_endpoint *from, const mu_item *item, uint64_t offer,
                          mu_arrival **out) {
    mu_messenger *messenger = from->messenger;
    mu_arrival *arrival = NULL;
    MU_TRY(mu_allocated(arrival = malloc(sizeof *arrival + mu_item_body(item))));
    *arrival = (mu_arrival){.from = from, .rank = from->rank, .item = *item, .offer = offer};
    mu_list_append(&from->in.arrivals, &arrival->link);
    if (offer)
        mu_index_add(&from->in.offers, &arrival->by_offer, (mu_index_key){offer, 0});
    messenger->held += mu_item_cost(item);
    mu_list_append(&messenger->overflow, &arrival->overflow);
    fill_pool(messenger);
    *out = arrival;
    return MU_OK;
}

void mu_backlog_release(mu_messenger *messenger, mu_arrival *arrival) {
    mu_matcher_remove_have(mu_messenger_matcher(messenger, mu_item_is_active(&arrival->item)),
                           &arrival->have);
    mu_list_remove(&arrival->link);
    mu_list_remove(&arrival->unhandled);
    if (arrival->offer)
        mu_index_remove(&arrival->from->in.offers, &arrival->by_offer);
    messenger->held -= mu_item_cost(&arrival->item);
    if (mu_list_is_linked(&arrival->overflow))
        give_credit_back(arrival);
    else
        messenger->pooled -= mu_item_cost(&arrival->item);
    free(arrival);
    fill_pool(messenger);
}

void mu_backlog_adopt(mu_endpoint *endpoint) {
    mu_messenger *messenger = endpoint->messenger;
    for (mu_list *link; (link = mu_list_pop(&endpoint->in.arrivals));) {
        mu_arrival *arrival = MU_OWNER(link, mu_arrival, link);
        if (mu_list_is_linked(&arrival->overflow))
            messenger->pooled += mu_item_cost(&arrival->item);
        mu_list_remove(&arrival->overflow);
        arrival->from = NULL;
        mu_list_append(&messenger->orphans, link);
    }
}

mu_status mu_backlog_check_room(const mu_messenger *messenger) {
    if (messenger->pooled <= messenger->options.unmatched_bytes)
        return MU_OK;
    return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                    "the listener holds %s of messages that it has not received, and takes no peer "
                    "until it has",
                    mu_format_bytes(messenger->held).text);
}

void mu_backlog_clear(mu_messenger *messenger) {
    MU_LIST_EACH (at, &messenger->orphans)
        mu_backlog_release(messenger, MU_OWNER(at, mu_arrival, link));
}
