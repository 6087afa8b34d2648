#include "client/messaging/dialler.h"

#include <string.h>

#include "base/text.h"
#include "client/messaging/endpoint.h"
#include "services.h"

#define FIRST_PAUSE (5 * MU_MILLISECOND)
#define LONGEST_PAUSE (500 * MU_MILLISECOND)

/* For an address. See rpc/channel.h. */
enum {
    TRIES = 2
};

struct mu_dialler {
    mu_endpoint *endpoint;
    char name[MU_ID_SIZE]; /* that the listener must have */
    mu_address address;
    mu_timer retry, expiry;
    mu_time patience, pause;
    int tries;
    mu_status trouble; /* the latest */

    mu_call *lookup;
    mu_wire *wire;
    mu_identity peer;
    bool committed;
};

void mu_dialler_destroy(mu_dialler *dialler) {
    mu_timer_cancel(&dialler->retry);
    mu_timer_cancel(&dialler->expiry);
    if (dialler->lookup)
        mu_call_abandon(dialler->lookup);
    if (dialler->wire)
        mu_wire_cut(dialler->wire, MU_OK);
    free(dialler);
}

bool mu_dialler_is_committed(const mu_dialler *dialler) {
    return dialler->committed;
}

static bool is_pairing(const mu_dialler *self) {
    return self->endpoint->rank >= 0;
}

static void try_later(mu_dialler *self, mu_status trouble) {
    self->trouble = trouble;
    mu_endpoint_stir(self->endpoint); /* it may have been closed meanwhile */
    self->pause = MU_MIN(MU_MAX(self->pause * 3 / 2, FIRST_PAUSE), LONGEST_PAUSE);
    mu_timer_set(self->endpoint->messenger->helm.engine, &self->retry, mu_now() + self->pause);
}

/* What is at a rank's address may be from an earlier run, and the rank may yet dial this end. */
static void on_failed(void *context, mu_status status) {
    mu_dialler *self = context;
    self->wire = NULL;
    self->committed = false;
    if (!mu_failed(status))
        status = MU_ERROR(MU_UNAVAILABLE, "%s hung up", self->endpoint->title);
    if (is_pairing(self) ? status.code != MU_FAILED_PRECONDITION
                         : status.code == MU_UNAVAILABLE && ++self->tries < TRIES)
        try_later(self, status);
    else
        mu_endpoint_cut(self->endpoint, status);
}

static mu_status say_hello(mu_dialler *self) {
    const mu_messenger *messenger = self->endpoint->messenger;
    MU_TRY(mu_wire_identify(self->wire, messenger->passport.gate, &self->peer));
    MU_TRY(mu_passport_check_peer(&messenger->passport, &self->peer));
    if (is_pairing(self) && self->peer.scope.rank != self->endpoint->rank)
        return MU_ERROR(MU_UNAVAILABLE, "rank %u answers at its address", self->peer.scope.rank);
    self->committed = true;
    return mu_wire_say(self->wire, is_pairing(self) ? MU_PB_ITEM_KIND_PAIR : MU_PB_ITEM_KIND_HELLO,
                       messenger->options.max_message_bytes);
}

static mu_status on_heard(void *context, mu_unread *items) {
    mu_dialler *self = context;
    mu_item item;
    MU_TRY(mu_wire_read_opener(items, &item));
    if (item.kind != (self->committed ? MU_PB_ITEM_KIND_WELCOME : MU_PB_ITEM_KIND_GREETING))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the listener spoke out of turn");
    if (!self->committed)
        return say_hello(self);
    mu_endpoint_connect(self->endpoint, MU_TAKE(self->wire), &self->peer, item.size);
    return MU_OK;
}

static void dial(mu_dialler *self) {
    static const mu_wire_events events = {.heard = on_heard, .ended = on_failed};
    const mu_messenger *messenger = self->endpoint->messenger;
    mu_channel_target target = {.keepalive = messenger->peer_timeout,
                                .tls_only = messenger->options.tls_only};
    MU_SET_TEXT(target.name, mu_peer_name(self->name).text);
    MU_SET_TEXT(target.title, is_pairing(self) ? "it" : "the peer");
    mu_status status = mu_wire_dial(messenger->helm.engine, &messenger->passport.credentials,
                                    &target, &self->address, &self->wire);
    if (mu_failed(status)) {
        try_later(self, status);
        return;
    }
    mu_wire_hand_to(self->wire, &events, self);
    self->trouble =
        MU_ERROR(MU_DEADLINE_EXCEEDED, "nothing answers at %s, or its engine makes no passes",
                 mu_address_format(&self->address).text);
}

static mu_status read_address(const char *text, char name[static MU_ID_SIZE], mu_address *out) {
    char copy[MU_ID_SIZE + sizeof(mu_address_text)];
    bool fits = MU_SET_TEXT(copy, text ? text : "");
    mu_text_trim(copy);
    char *place = copy;
    const char *label = strsep(&place, "@");
    if (!fits || !place || mu_failed(mu_id_check(label)) ||
        mu_failed(mu_address_parse(place, 0, out)) || !out->port)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "'%.300s' is not a listener's address, such as e-1a2b@HOST:PORT",
                        text ? text : "");
    mu_text_copy(name, MU_ID_SIZE, label);
    return MU_OK;
}

static void on_found(void *context, mu_status status, const mu_pb_find_peer_reply *reply) {
    mu_dialler *self = context;
    self->lookup = NULL;
    if (reply)
        status = *reply->address ? read_address(reply->address, self->name, &self->address)
                                 : MU_ERROR(MU_UNAVAILABLE, "it has no engine open");
    if (!mu_failed(status))
        dial(self);
    else if (reply || status.code == MU_UNAVAILABLE || status.code == MU_DEADLINE_EXCEEDED)
        try_later(self, status);
    else
        mu_endpoint_cut(self->endpoint, status);
}

static void attempt(mu_timer *timer) {
    mu_dialler *self = MU_OWNER(timer, mu_dialler, retry);
    const mu_messenger *messenger = self->endpoint->messenger;
    if (!is_pairing(self)) {
        dial(self);
        return;
    }
    mu_pb_peer_place place = MU_PB(peer_place, .job = messenger->passport.terms->job,
                                   .rank = (uint32_t)self->endpoint->rank);
    mu_status status = mu_rpc_coordinator_find_peer_start(
        messenger->passport.coordinator, &MU_PB(find_peer_request, .place = &place),
        mu_now() + messenger->peer_timeout, on_found, self, &self->lookup);
    if (mu_failed(status))
        try_later(self, status);
}

static void give_up(mu_timer *timer) {
    const mu_dialler *self = MU_OWNER(timer, mu_dialler, expiry);
    mu_endpoint_cut(self->endpoint,
                    MU_ERROR(MU_DEADLINE_EXCEEDED, "%s did not connect within %g s: %s",
                             self->endpoint->title, mu_seconds(self->patience),
                             self->trouble.message));
}

/* `plan` has the patience, and unless there is a rank, the name and the address. */
static mu_status open_endpoint(mu_messenger *messenger, int64_t rank, const mu_dialler *plan,
                               mu_endpoint **out) {
    MU_SCOPED(mu_free_drop) mu_dialler *created = NULL;
    mu_endpoint *endpoint = NULL;
    MU_TRY(MU_NEW(created));
    MU_TRY(mu_endpoint_create(messenger, rank, &endpoint));
    if (rank >= 0)
        mu_text_append(endpoint->title, sizeof endpoint->title, "rank %u of job '%s'",
                       (uint32_t)rank, messenger->passport.terms->job);
    else
        MU_SET_TEXT(endpoint->title, "the peer");
    mu_dialler *self = endpoint->dialler = MU_TAKE(created);
    *self = *plan;
    self->endpoint = endpoint;
    self->retry.fire = attempt;
    self->expiry.fire = give_up;
    self->trouble = MU_ERROR(MU_UNAVAILABLE, "the coordinator has not answered");
    mu_timer_set(messenger->helm.engine, &self->expiry, mu_now() + self->patience);
    attempt(&self->retry);
    *out = mu_endpoint_hand_out(endpoint);
    return MU_OK;
}

mu_status mu_endpoint_open(mu_engine *engine, const char *host, uint16_t port, mu_endpoint **out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    mu_dialler plan = {.patience = messenger->peer_timeout};
    MU_TRY(mu_address_parse(host ? host : "", port, &plan.address));
    if (plan.address.port == 0 || !*plan.address.host)
        return MU_ERROR(MU_INVALID_ARGUMENT, "an endpoint needs a host, and a port that is not 0");
    MU_ENTER(messenger);
    MU_SET_TEXT(plan.name, messenger->passport.terms->realm);
    return open_endpoint(messenger, -1, &plan, out);
}

mu_status mu_endpoint_open_address(mu_engine *engine, const char *address, mu_endpoint **out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    mu_dialler plan = {.patience = messenger->peer_timeout};
    MU_TRY(read_address(address, plan.name, &plan.address));
    MU_ENTER(messenger);
    return open_endpoint(messenger, -1, &plan, out);
}

mu_status mu_endpoint_open_rank(mu_engine *engine, uint32_t rank, mu_endpoint **out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    MU_ENTER(messenger);
    MU_TRY(mu_messenger_check_open(messenger));
    const mu_pb_certify_peer_reply *terms = messenger->passport.terms;
    if (!mu_passport_has_job(&messenger->passport))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "only an engine that was opened with a job can reach a rank");
    if (rank >= terms->world_size || rank == terms->rank)
        return MU_ERROR(
            MU_INVALID_ARGUMENT,
            "rank %u is not another of the %u ranks of job '%s', in which this is rank %u", rank,
            terms->world_size, terms->job, terms->rank);
    mu_endpoint *known = mu_endpoint_of_rank(messenger, rank);
    if (!known)
        return open_endpoint(messenger, rank,
                             &(mu_dialler){.patience = terms->timeout_seconds * MU_SECOND}, out);
    *out = mu_endpoint_hand_out(known);
    return MU_OK;
}
