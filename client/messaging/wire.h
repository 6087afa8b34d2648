/* One Talk call, from either end. */
#ifndef MU_CLIENT_MESSAGING_WIRE_H
#define MU_CLIENT_MESSAGING_WIRE_H

#include "client/messaging/item.h"
#include "rpc/call.h"
#include "rpc/parcel.h"
#include "rpc/server.h"

typedef struct mu_wire mu_wire;

typedef struct mu_wire_events {
    /* A parcel has come. It must not cut this wire: a failure does. */
    mu_status (*heard)(void *owner, mu_unread *items);
    void (*idle)(void *owner); /* may be NULL */
    /* The wire is gone. */
    void (*ended)(void *owner, mu_status status);
} mu_wire_events;

/* The caller owns `*out` until it cuts it, or is told that it has ended. */
MU_MUST_USE mu_status mu_wire_dial(mu_engine *engine, const mu_credentials *credentials,
                                   const mu_channel_target *target, const mu_address *address,
                                   mu_wire **out);

/* For Talk's handler. The first takes the call's opening, and `released` runs when the wire is
 * gone. The second answers each later request. */
MU_MUST_USE mu_status mu_wire_accept(mu_request *opening, void (*released)(void *context),
                                     void *context, mu_wire **out);
void mu_wire_serve(mu_request *request, const mu_parcel *parcel);

/* Before the next step, and whenever it changes hands. */
void mu_wire_hand_to(mu_wire *wire, const mu_wire_events *events, void *owner);

/* Once it has been heard from. */
MU_MUST_USE mu_status mu_wire_identify(const mu_wire *wire, mu_gate *gate, mu_identity *out);
mu_address_text mu_wire_address(const mu_wire *wire);
bool mu_wire_has_shortcut(const mu_wire *wire);

/* Whether a parcel would be on its way at once. */
bool mu_wire_is_idle(const mu_wire *wire);
MU_MUST_USE mu_status mu_wire_send(mu_wire *wire, mu_blob *items);

/* The items that open a conversation, each alone in its parcel. */
MU_MUST_USE mu_status mu_wire_say(mu_wire *wire, mu_pb_item_kind kind, uint64_t max_message_bytes);
MU_MUST_USE mu_status mu_wire_read_opener(mu_unread *items, mu_item *out);

/* This end needs nothing more. The call ends once the dialler has said so. */
void mu_wire_finish(mu_wire *wire);

/* Ends it now, with no event. */
void mu_wire_cut(mu_wire *wire, mu_status reason);

#endif
