/* A send, a receive or a flush, from its submission to its end. */
#ifndef MU_CLIENT_MESSAGING_TRANSFER_H
#define MU_CLIENT_MESSAGING_TRANSFER_H

#include "client/messaging/messenger.h"

typedef enum mu_transfer_kind {
    MU_SEND,
    MU_RECEIVE,
    MU_FLUSH,
} mu_transfer_kind;

struct mu_transfer {
    mu_want want;
    mu_messenger *messenger;
    mu_endpoint *endpoint; /* held until it has been published; may be NULL */
    mu_list sibling;       /* among that one's, or the unbound */
    mu_transfer_kind kind;
    bool active;   /* of an active message */
    bool internal; /* the program did not ask for it */
    bool doomed;   /* by a cancellation that is being patient */
    bool ended;    /* it is published once its callback has run */

    /* Safe from any thread. */
    atomic_uint state;
    atomic_uint owners;

    uint8_t *buffer;
    size_t size; /* of that; then as much of it as is to move */
    mu_message_info info;
    mu_status *failure;
    void (*done)(void *context, mu_status status, const mu_message_info *info);
    void *context;

    mu_list link; /* in the inbox, and then in one of its outflow's lists */
    mu_task notice;

    /* Of a large message. */
    uint64_t offer; /* its number, once it has one */
    mu_index_entry by_offer;
    mu_list turn; /* among the sends that have been accepted */
    size_t moved;

    /* Of an active message that was received. */
    mu_active_handler *handler;
    void (*release)(void *context, void *data); /* NULL if the data is not this one's to free */
    void *release_context;

    /* Of a flush. */
    uint64_t parcels;   /* that the peer must have heard */
    mu_transfer *whole; /* the engine's flush, of which this is one endpoint's part */
    size_t parts;       /* of a whole: those that have not ended, each of which owns it */
};

/* The engine is its one owner. */
MU_MUST_USE mu_status mu_transfer_create(mu_messenger *messenger, mu_transfer_kind kind,
                                         mu_transfer **out);
MU_DEFINE_DROP(mu_transfer, mu_transfer_release);

/* Counts it as in flight, for `endpoint`, which may be NULL. */
void mu_transfer_enlist(mu_transfer *transfer, mu_endpoint *endpoint);

/* Of a receive that has been matched: it is now that endpoint's. */
void mu_transfer_bind(mu_transfer *transfer, mu_endpoint *endpoint);

/* Whether the program would learn of a failure now, by a callback, a handle or a future. */
bool mu_transfer_is_heeded(const mu_transfer *transfer);

/* Once. It leaves every list, and may be gone on return. NULL is a success. */
void mu_transfer_end(mu_transfer *transfer, const mu_status *failure);

static inline void mu_transfer_fail(mu_transfer *transfer, mu_status failure) {
    mu_transfer_end(transfer, &failure);
}

/* Whether the program can see that it has ended. Safe from any thread. */
bool mu_transfer_is_published(const mu_transfer *transfer);

/* As mu_helm_await, until it is. */
bool mu_transfer_await(const mu_transfer *transfer, mu_time deadline);

#endif
