#include "client/messaging/cancel.h"

#include "client/messaging/endpoint.h"
#include "client/messaging/submit.h"

static bool is_moving(const mu_transfer *transfer) {
    return transfer->kind == MU_SEND ? mu_list_is_linked(&transfer->turn) : transfer->offer != 0;
}

static void cut_off(mu_transfer *transfer) {
    if (transfer->offer)
        mu_outflow_answer(transfer->endpoint,
                          transfer->kind == MU_SEND ? MU_PB_ITEM_KIND_RETRACT
                                                    : MU_PB_ITEM_KIND_DECLINE,
                          transfer->offer, 0);
    mu_transfer_fail(transfer, MU_ERROR(MU_CANCELLED, "the transfer was cancelled"));
}

bool mu_transfer_cancel(mu_transfer *transfer, double patience_s) {
    if (!mu_transfer_is_published(transfer)) {
        MU_ENTER(transfer->messenger);
        bool may_wait = !mu_helm_is_mine(&transfer->messenger->helm);
        mu_submit_delayed(transfer->messenger);
        if (may_wait && patience_s > 0 && is_moving(transfer))
            mu_transfer_await(transfer, mu_deadline_in(patience_s));
        if (!transfer->ended)
            cut_off(transfer);
        if (may_wait)
            mu_transfer_await(transfer, MU_NEVER);
    }
    return transfer->failure && transfer->failure->code == MU_CANCELLED;
}

static void cancel_in(mu_list *transfers, bool (*is_chosen)(mu_transfer *transfer)) {
    MU_LIST_EACH (at, transfers)
        if (is_chosen(MU_OWNER(at, mu_transfer, sibling)))
            cut_off(MU_OWNER(at, mu_transfer, sibling));
}

void mu_cancel_chosen(mu_messenger *messenger, bool (*is_chosen)(mu_transfer *transfer)) {
    mu_submit_delayed(messenger);
    cancel_in(&messenger->unbound, is_chosen);
    MU_LIST_EACH (at, &messenger->endpoints) {
        mu_endpoint *endpoint = MU_OWNER(at, mu_endpoint, link);
        endpoint->holds++;
        cancel_in(&endpoint->transfers, is_chosen);
        mu_endpoint_let_go(endpoint);
    }
}

/* Marks each as it is asked, so that those which start during the patience are left alone. */
static bool is_doomed_and_still(mu_transfer *transfer) {
    transfer->doomed = !transfer->handler;
    return transfer->doomed && !is_moving(transfer);
}

static bool is_doomed(mu_transfer *transfer) {
    return transfer->doomed;
}

static bool none_is_doomed(const void *context) {
    const mu_messenger *messenger = context;
    MU_LIST_EACH (each, &messenger->endpoints)
        MU_LIST_EACH (at, &MU_OWNER(each, mu_endpoint, link)->transfers)
            if (is_doomed(MU_OWNER(at, mu_transfer, sibling)))
                return false;
    return true;
}

size_t mu_engine_cancel_all(mu_engine *engine, double patience_s) {
    mu_messenger *messenger = mu_messenger_of(engine);
    MU_ENTER(messenger);
    size_t before = messenger->cancellations;
    mu_cancel_chosen(messenger, is_doomed_and_still);
    size_t count = messenger->cancellations - before;
    if (patience_s > 0 && !mu_helm_is_mine(&messenger->helm))
        mu_helm_await(&messenger->helm, none_is_doomed, messenger, mu_deadline_in(patience_s));
    before = messenger->cancellations;
    mu_cancel_chosen(messenger, is_doomed);
    count += messenger->cancellations - before;
    if (!mu_helm_is_mine(&messenger->helm))
        mu_helm_await_notices(&messenger->helm);
    return count;
}
