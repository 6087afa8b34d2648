/* What an endpoint sends: it turns transfers into items, as credit allows, and items into parcels.
 *
 * gRPC takes one parcel at a time, and whatever is submitted meanwhile goes in the next. That is
 * all the coalescing there is, so a lone message never waits for company. */
#ifndef MU_CLIENT_MESSAGING_OUTFLOW_H
#define MU_CLIENT_MESSAGING_OUTFLOW_H

#include "base/buffer.h"
#include "client/messaging/item.h"
#include "client/messaging/transfer.h"

/* A send or a flush passes through these lists in order, or ends on the way. */
typedef struct mu_outflow {
    mu_list queued;
    mu_list unfinished; /* offers, and the flushes behind them */
    mu_list flushing;   /* until the peer has heard their parcels */
    mu_index offers;
    mu_list accepted; /* by their `turn` */
    uint64_t offered;

    uint64_t credit, max_message_bytes;
    uint64_t parcels;    /* that have been sent */
    uint64_t last_laden; /* the number of the last with a message in it */
    uint64_t confirmed;  /* how many the peer has heard */
    bool wants_receipt;
    mu_buffer answers; /* items about offers, which need no credit */
    mu_status loss;    /* of a send that had nobody to tell, for the next flush that has */
} mu_outflow;

void mu_outflow_init(mu_outflow *out);
void mu_outflow_clear(mu_outflow *out);

/* A send or a flush. */
void mu_outflow_start(mu_transfer *transfer);

/* Queues an item about an offer. If it cannot, the endpoint fails when it is next tended. */
void mu_outflow_answer(mu_endpoint *endpoint, mu_pb_item_kind kind, uint64_t offer, uint64_t size);

/* What the peer has said. */
MU_MUST_USE mu_status mu_outflow_hear_accept(mu_endpoint *endpoint, const mu_item *item);
void mu_outflow_hear_decline(mu_endpoint *endpoint, const mu_item *item);

/* Ends the flushes that can be ended. */
void mu_outflow_settle(mu_endpoint *endpoint);

/* Sends what can be sent. */
MU_MUST_USE mu_status mu_outflow_pump(mu_endpoint *endpoint);

/* Whether anything has been submitted that the peer is not known to hold. */
bool mu_outflow_is_owing(const mu_outflow *out);

#endif
