/* What an endpoint receives: it gives each message to its receive, or holds it until there is one.
 */
#ifndef MU_CLIENT_MESSAGING_INFLOW_H
#define MU_CLIENT_MESSAGING_INFLOW_H

#include "client/messaging/item.h"
#include "client/messaging/transfer.h"
#include "rpc/unread.h"

typedef struct mu_arrival mu_arrival;

typedef struct mu_inflow {
    uint64_t parcels, offered; /* how many of each have been heard */
    uint64_t credit;           /* that the peer has, as far as this end knows */
    uint64_t owed;             /* to it */
    bool owes_receipt;

    mu_list arrivals;  /* that are held */
    mu_index offers;   /* those of them that are offers */
    mu_index landings; /* the receives that have accepted one */

    mu_list unhandled;     /* arrivals whose handler is waiting its turn */
    mu_transfer *handling; /* the large message that they wait behind */
} mu_inflow;

void mu_inflow_init(mu_inflow *in, uint64_t seed);

/* The messages that it holds stay with the engine. */
void mu_inflow_clear(mu_endpoint *endpoint);

/* What the peer has sent. `rest` is the parcel from after the item's header. */
MU_MUST_USE mu_status mu_inflow_hear_message(mu_endpoint *endpoint, const mu_item *item,
                                             mu_unread *rest);
MU_MUST_USE mu_status mu_inflow_hear_chunk(mu_endpoint *endpoint, const mu_item *item,
                                           mu_unread *rest);
void mu_inflow_hear_retract(mu_endpoint *endpoint, const mu_item *item);

/* What to give back now, which is 0 while that is not worth an item. */
uint64_t mu_inflow_take_credit(mu_inflow *in);

/* Turns down every offer that no receive has accepted. */
void mu_inflow_decline_offers(mu_endpoint *endpoint);

/* Gives a receive the message that is waiting for it, or has it wait. Its pattern is in its `want`.
 */
void mu_inflow_start(mu_transfer *receive);

/* Gives a held message to a receive that is in flight, and frees it. */
void mu_inflow_deliver(mu_arrival *arrival, mu_transfer *receive);

#endif
