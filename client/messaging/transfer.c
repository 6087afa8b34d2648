#include "client/messaging/transfer.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/messaging/endpoint.h"

/* A future sleeps on the state itself, since it may outlive every lock. */
enum {
    PENDING,
    WATCHED,
    PUBLISHED
};

/* Stands in for a failure that there was no memory to keep. */
static const mu_status no_memory = {MU_RESOURCE_EXHAUSTED, "out of memory"};

mu_status mu_transfer_create(mu_messenger *messenger, mu_transfer_kind kind, mu_transfer **out) {
    /* glibc's calloc passes by the thread's cache. */
    MU_TRY(mu_allocated(*out = malloc(sizeof **out)));
    **out = (mu_transfer){.messenger = messenger, .kind = kind, .owners = 1, .info.rank = -1};
    return MU_OK;
}

void mu_transfer_release(mu_transfer *transfer) {
    if (!transfer || atomic_fetch_sub(&transfer->owners, 1) > 1)
        return;
    if (transfer->release)
        transfer->release(transfer->release_context, transfer->info.data);
    if (transfer->failure != &no_memory)
        free(transfer->failure);
    free(transfer);
}

void mu_transfer_keep_data(mu_transfer *transfer) {
    if (mu_transfer_is_published(transfer))
        transfer->release = NULL;
}

void mu_transfer_bind(mu_transfer *transfer, mu_endpoint *endpoint) {
    mu_list_remove(&transfer->sibling);
    mu_list_append(&endpoint->transfers, &transfer->sibling);
    endpoint->holds++;
    if (transfer->endpoint)
        mu_endpoint_let_go(transfer->endpoint);
    transfer->endpoint = endpoint;
}

void mu_transfer_enlist(mu_transfer *transfer, mu_endpoint *endpoint) {
    transfer->messenger->transfers += !transfer->internal;
    if (endpoint)
        mu_transfer_bind(transfer, endpoint);
    else
        mu_list_append(&transfer->messenger->unbound, &transfer->sibling);
}

static mu_status outcome_of(const mu_transfer *transfer) {
    return transfer->failure ? *transfer->failure : MU_OK;
}

static void name_peer(mu_transfer *transfer) {
    mu_endpoint *endpoint = transfer->endpoint;
    if (!endpoint)
        return;
    transfer->info.peer = endpoint->handles > 0 ? endpoint : NULL;
    transfer->info.rank = endpoint->rank;
}

static void publish(mu_transfer *transfer) {
    mu_helm_announce(&transfer->messenger->helm);
    if (transfer->endpoint)
        mu_endpoint_let_go(MU_TAKE(transfer->endpoint));
    if (atomic_exchange(&transfer->state, PUBLISHED) == WATCHED)
        syscall(SYS_futex, &transfer->state, FUTEX_WAKE_PRIVATE, INT_MAX);
    mu_transfer_release(transfer);
}

static void call_back(mu_task *task) {
    mu_transfer *transfer = MU_OWNER(task, mu_transfer, notice);
    pthread_mutex_t *lock = &transfer->messenger->helm.lock;
    name_peer(transfer);
    pthread_mutex_unlock(lock);
    if (transfer->done)
        transfer->done(transfer->context, outcome_of(transfer), &transfer->info);
    else if (transfer->handler(transfer->context, &transfer->info))
        transfer->release = NULL;
    pthread_mutex_lock(lock);
    publish(transfer);
}

static void keep_failure(mu_transfer *transfer, const mu_status *failure) {
    transfer->failure = malloc(sizeof *failure);
    if (transfer->failure)
        *transfer->failure = *failure;
    else
        transfer->failure = (mu_status *)&no_memory;
    if (transfer->release)
        MU_TAKE(transfer->release)(transfer->release_context, MU_TAKE(transfer->info.data));
}

static void unlink_everywhere(mu_transfer *transfer) {
    mu_endpoint *endpoint = transfer->endpoint;
    mu_matcher_remove_want(mu_messenger_matcher(transfer->messenger, transfer->active),
                           &transfer->want);
    mu_list_remove(&transfer->sibling);
    mu_list_remove(&transfer->link);
    mu_list_remove(&transfer->turn);
    if (!endpoint)
        return;
    mu_index_remove(transfer->kind == MU_SEND ? &endpoint->out.offers : &endpoint->in.landings,
                    &transfer->by_offer);
    if (endpoint->in.handling == transfer)
        endpoint->in.handling = NULL;
    /* It may have been holding up a flush, a handler or a goodbye. */
    mu_endpoint_stir(endpoint);
}

static void conclude(mu_transfer *transfer, const mu_status *failure) {
    mu_messenger *messenger = transfer->messenger;
    transfer->ended = true;
    unlink_everywhere(transfer);
    messenger->transfers -= !transfer->internal;
    if (failure) {
        keep_failure(transfer, failure);
        messenger->cancellations += failure->code == MU_CANCELLED && !transfer->internal;
    }
    if (transfer->done || (transfer->handler && !failure)) {
        transfer->notice.run = call_back;
        mu_helm_notify(&messenger->helm, &transfer->notice);
    } else {
        name_peer(transfer);
        publish(transfer);
    }
}

bool mu_transfer_is_heeded(const mu_transfer *transfer) {
    const mu_transfer *asked = transfer->whole ? transfer->whole : transfer;
    return !asked->ended && (asked->done || asked->owners > 1 + asked->parts);
}

void mu_transfer_end(mu_transfer *transfer, const mu_status *failure) {
    MU_SCOPED(mu_transfer_drop) mu_transfer *whole = transfer->whole;
    if (failure && failure->code != MU_CANCELLED && transfer->kind == MU_SEND &&
        !mu_transfer_is_heeded(transfer))
        transfer->endpoint->out.loss = mu_within(*failure, "an earlier send failed");
    if (failure && whole && mu_transfer_is_heeded(whole) && transfer->endpoint->ended)
        mu_endpoint_write_off(transfer->endpoint);
    conclude(transfer, failure);
    /* The first failure of a part is that of the whole. */
    if (whole && !whole->ended && (--whole->parts == 0 || failure))
        conclude(whole, failure);
}

bool mu_transfer_is_published(const mu_transfer *transfer) {
    return atomic_load(&transfer->state) == PUBLISHED;
}

static mu_status report(const mu_transfer *transfer, mu_message_info *info) {
    if (info)
        *info = transfer->info;
    return outcome_of(transfer);
}

static mu_status report_late(double timeout_s) {
    return MU_ERROR(MU_DEADLINE_EXCEEDED, "the transfer has not ended within %g s, and goes on",
                    timeout_s);
}

bool mu_transfer_test(const mu_transfer *transfer, mu_status *status, mu_message_info *info) {
    if (!mu_transfer_is_published(transfer))
        return false;
    if (status)
        *status = outcome_of(transfer);
    if (info)
        *info = transfer->info;
    return true;
}

static bool is_published(const void *transfer) {
    return mu_transfer_is_published(transfer);
}

bool mu_transfer_await(const mu_transfer *transfer, mu_time deadline) {
    return mu_helm_await(&transfer->messenger->helm, is_published, transfer, deadline);
}

mu_status mu_transfer_wait(mu_transfer *transfer, double timeout_s, mu_message_info *info) {
    if (mu_transfer_is_published(transfer))
        return report(transfer, info);
    mu_helm *helm = &transfer->messenger->helm;
    MU_LOCKED(&helm->lock);
    if (mu_helm_is_mine(helm))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "a callback cannot wait: give the transfer a callback of its own");
    if (!mu_transfer_await(transfer, mu_deadline_in(timeout_s)))
        return report_late(timeout_s);
    return report(transfer, info);
}

mu_completion *mu_transfer_future(mu_transfer *transfer) {
    atomic_fetch_add(&transfer->owners, 1);
    return (mu_completion *)transfer;
}

mu_status mu_completion_wait(mu_completion *future, double timeout_s, mu_message_info *info) {
    mu_transfer *transfer = (mu_transfer *)future;
    mu_time deadline = mu_deadline_in(timeout_s);
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    atomic_compare_exchange_strong(&transfer->state, &(unsigned){PENDING}, WATCHED);
    while (!mu_transfer_is_published(transfer)) {
        if (mu_now() >= deadline)
            return report_late(timeout_s);
        syscall(SYS_futex, &transfer->state, FUTEX_WAIT_BITSET_PRIVATE, WATCHED, &until, NULL,
                FUTEX_BITSET_MATCH_ANY);
    }
    return report(transfer, info);
}

void mu_completion_release(mu_completion *future) {
    mu_transfer_release((mu_transfer *)future);
}
