#include "client/messaging/wire.h"

#include "base/text.h"
#include "services.h"

struct mu_wire {
    const mu_wire_events *events;
    void *owner;

    /* Of one that dialled. */
    mu_channel *channel;
    mu_call *call;

    /* Of one that was accepted. */
    mu_request *opening;
    void (*released)(void *context);
    void *context;
};

static void destroy(mu_wire *wire) {
    mu_channel_drop(&wire->channel);
    if (wire->released)
        wire->released(wire->context);
    free(wire);
}

MU_DEFINE_DROP(mu_wire, destroy);

void mu_wire_cut(mu_wire *wire, mu_status reason) {
    if (wire->opening)
        mu_request_abort(wire->opening, reason);
    destroy(wire);
}

static void end(mu_wire *wire, mu_status status) {
    const mu_wire_events *events = wire->events;
    void *owner = wire->owner;
    if (wire->opening && mu_failed(status))
        mu_request_fail(wire->opening, status);
    else if (wire->opening)
        mu_request_dismiss(wire->opening);
    destroy(wire);
    events->ended(owner, status);
}

static void hear(mu_wire *wire, const mu_parcel *parcel) {
    mu_status status = wire->events->heard(wire->owner, parcel->unread);
    if (mu_failed(status))
        end(wire, status);
}

static void on_idle(void *context) {
    const mu_wire *wire = context;
    if (wire->events->idle)
        wire->events->idle(wire->owner);
}

static void on_reply(void *wire, mu_status status, const mu_parcel *parcel) {
    if (parcel)
        hear(wire, parcel);
    else
        end(wire, status);
}

mu_status mu_wire_dial(mu_engine *engine, const mu_credentials *credentials,
                       const mu_channel_target *target, const mu_address *address, mu_wire **out) {
    MU_SCOPED(mu_wire_drop) mu_wire *wire = NULL;
    MU_TRY(MU_NEW(wire));
    MU_TRY(mu_channel_open_to(engine, credentials, target, address, &wire->channel));
    MU_TRY(mu_rpc_peer_talk_start(wire->channel, MU_NEVER, on_reply, wire, &wire->call));
    mu_call_when_idle(wire->call, on_idle);
    *out = MU_TAKE(wire);
    return MU_OK;
}

static void on_caller_done(void *wire, mu_request *opening) {
    (void)opening;
    end(wire, MU_OK);
}

mu_status mu_wire_accept(mu_request *opening, void (*released)(void *context), void *context,
                         mu_wire **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_wire){.opening = opening, .released = released, .context = context};
    mu_request_set_call_state(opening, *out);
    mu_request_watch(opening, on_caller_done, *out);
    mu_request_when_idle(opening, on_idle);
    return MU_OK;
}

void mu_wire_serve(mu_request *request, const mu_parcel *parcel) {
    hear(mu_request_call_state(request), parcel);
    mu_request_dismiss(request);
}

void mu_wire_hand_to(mu_wire *wire, const mu_wire_events *events, void *owner) {
    wire->events = events;
    wire->owner = owner;
}

mu_status mu_wire_identify(const mu_wire *wire, mu_gate *gate, mu_identity *out) {
    if (wire->call)
        return mu_call_admit_server(wire->call, gate, out);
    *out = *mu_request_identity(wire->opening);
    return MU_OK;
}

mu_address_text mu_wire_address(const mu_wire *wire) {
    if (wire->opening)
        return mu_request_peer(wire->opening);
    mu_address_text address;
    MU_SET_TEXT(address.text, mu_channel_address(wire->channel));
    return address;
}

bool mu_wire_has_shortcut(const mu_wire *wire) {
    return wire->call ? mu_call_has_shortcut(wire->call) : mu_request_has_shortcut(wire->opening);
}

bool mu_wire_is_idle(const mu_wire *wire) {
    return wire->call ? mu_call_is_idle(wire->call) : mu_request_is_idle(wire->opening);
}

mu_status mu_wire_send(mu_wire *wire, mu_blob *items) {
    const mu_parcel parcel = {.items = items};
    if (wire->call)
        return mu_rpc_peer_talk_send(wire->call, &parcel);
    mu_rpc_peer_talk_report(wire->opening, &parcel);
    return MU_OK;
}

mu_status mu_wire_say(mu_wire *wire, mu_pb_item_kind kind, uint64_t max_message_bytes) {
    mu_item item = {kind, MU_PEER_PROTOCOL, .size = max_message_bytes};
    MU_SCOPED(mu_blob_drop) mu_blob *items = NULL;
    MU_TRY(mu_blob_copy(&item, sizeof item, &items));
    return mu_wire_send(wire, items);
}

mu_status mu_wire_read_opener(mu_unread *items, mu_item *out) {
    if (mu_unread_size(items) != sizeof *out || !mu_unread_take(items, out, sizeof *out))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a conversation opens with one item to a parcel");
    /* A later version says hello with the greeting's if it can. */
    if (out->detail != MU_PEER_PROTOCOL && out->kind != MU_PB_ITEM_KIND_GREETING)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "one end speaks version %u of the peers' protocol, and the other %d",
                        out->detail, MU_PEER_PROTOCOL);
    return MU_OK;
}

void mu_wire_finish(mu_wire *wire) {
    if (wire->call)
        mu_call_finish_sending(wire->call);
}
