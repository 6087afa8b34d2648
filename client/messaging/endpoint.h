/* The life of an endpoint.
 *
 * It is dialling, and then has a wire. Either end may close it, by saying goodbye once its own
 * transfers are over. For the program it has ended when the peer's goodbye comes, or at a failure;
 * the wire stays a little longer, until each end knows that the other has heard everything. */
#ifndef MU_CLIENT_MESSAGING_ENDPOINT_H
#define MU_CLIENT_MESSAGING_ENDPOINT_H

#include "client/messaging/inflow.h"
#include "client/messaging/outflow.h"
#include "client/messaging/wire.h"

struct mu_endpoint {
    mu_messenger *messenger;
    mu_list link, stirred;
    mu_timer next_turn; /* stirs it at the next step */
    size_t handles;     /* the program's */
    size_t holds;       /* those, its transfers and notices, and one until it is off the wire */
    mu_list transfers;
    uint64_t source; /* its messages' in the matchers; all that pair with one rank have the same */
    mu_index_entry by_rank;

    struct mu_dialler *dialler;
    mu_wire *wire;
    bool connected, shared_memory;
    mu_identity peer;
    int64_t rank;
    char title[192]; /* the peer's, in messages */

    mu_outflow out;
    mu_inflow in;

    bool closing; /* it says goodbye once its transfers are over */
    bool said_bye, heard_bye;
    bool finishing; /* the wire has been told that nothing more is needed */
    bool starved;   /* of memory, where nothing could be done about it */
    bool ended;     /* for the program, with `outcome` */
    bool written_off;
    mu_status outcome;
    void (*closed)(void *context, mu_status status);
    void *closed_context;
    mu_task notice;
};

/* `rank` is the one that it pairs with, or -1. */
MU_MUST_USE mu_status mu_endpoint_create(mu_messenger *messenger, int64_t rank, mu_endpoint **out);

/* NULL if there is none that can still be used. */
mu_endpoint *mu_endpoint_of_rank(mu_messenger *messenger, uint32_t rank);

/* Gives the program a handle. */
mu_endpoint *mu_endpoint_hand_out(mu_endpoint *endpoint);

/* Gives up a handle, and a hold. Either may free it. */
void mu_endpoint_take_back(mu_endpoint *endpoint);
void mu_endpoint_let_go(mu_endpoint *endpoint);

/* Takes `wire`, on which the welcome has been said or heard. */
void mu_endpoint_connect(mu_endpoint *endpoint, mu_wire *wire, const mu_identity *peer,
                         uint64_t max_message_bytes);

/* Has it tended before the lock is next let go by a pass or by MU_ENTER. */
static inline void mu_endpoint_stir(mu_endpoint *endpoint) {
    if (!mu_list_is_linked(&endpoint->stirred))
        mu_list_append(&endpoint->messenger->stirred, &endpoint->stirred);
}

/* Does what is due, and leaves it unstirred. It may free it. */
void mu_endpoint_tend(mu_endpoint *endpoint);

/* Turns down offers, and cancels the receives that name it and have no message yet. */
void mu_endpoint_begin_closing(mu_endpoint *endpoint);

/* For its outflow, which puts the goodbye in a parcel. */
bool mu_endpoint_may_say_bye(const mu_endpoint *endpoint);
void mu_endpoint_note_bye(mu_endpoint *endpoint);

/* Whether it is dialling or has a wire. */
static inline bool mu_endpoint_is_live(const mu_endpoint *endpoint) {
    return endpoint->dialler || endpoint->wire;
}

/* Ends one that is live, now. It may free it. */
void mu_endpoint_cut(mu_endpoint *endpoint, mu_status outcome);

/* A flush of the engine tells of what it has lost, and later ones need not. */
static inline void mu_endpoint_write_off(mu_endpoint *endpoint) {
    endpoint->written_off = true;
    endpoint->out.loss = MU_OK;
}

/* How a transfer fails on one that has ended. */
mu_status mu_endpoint_refusal(const mu_endpoint *endpoint);

#endif
