#include "client/messaging/listener.h"

#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/messaging/backlog.h"
#include "client/messaging/dialler.h"
#include "client/messaging/endpoint.h"
#include "services.h"

enum {
    MAX_WIRES = 4096
};

/* Its server stays for as long as any of its wires does. */
struct mu_listener {
    mu_messenger *messenger;
    mu_list link;
    mu_server *server;
    void (*connected)(void *context, mu_endpoint *endpoint);
    void *context;
    char address[MU_ID_SIZE + sizeof(mu_address_text)];
    bool deaf;
    size_t holds; /* the program's handle, its wires and its guests */
    size_t wires;
    mu_list guests;
    mu_task ending;
};

/* A caller, from its greeting until the program has its endpoint. */
typedef struct guest {
    mu_listener *listener;
    mu_list link; /* while it has the wire */
    mu_wire *wire;
    mu_timer expiry;
    mu_endpoint *endpoint;
    mu_task notice;
} guest;

static void destroy(mu_listener *listener) {
    mu_list_remove(&listener->link);
    mu_list_remove(&listener->ending.link);
    mu_server_drop(&listener->server);
    free(listener);
}

MU_DEFINE_DROP(mu_listener, destroy);

static void destroy_between_steps(mu_task *task) {
    destroy(MU_OWNER(task, mu_listener, ending));
}

static void let_go(void *context) {
    mu_listener *listener = context;
    if (--listener->holds == 0)
        mu_helm_notify(&listener->messenger->helm, &listener->ending);
}

static void on_wire_gone(void *context) {
    ((mu_listener *)context)->wires--;
    let_go(context);
}

static void stop_waiting(guest *self) {
    mu_timer_cancel(&self->expiry);
    mu_list_remove(&self->link);
}

static void forget(guest *self) {
    stop_waiting(self);
    let_go(self->listener);
    free(self);
}

static void on_guest_left(void *self, mu_status status) {
    (void)status;
    forget(self);
}

static void turn_away(guest *self, mu_status reason) {
    mu_wire_cut(self->wire, reason);
    forget(self);
}

static void on_expired(mu_timer *timer) {
    turn_away(MU_OWNER(timer, guest, expiry),
              MU_ERROR(MU_UNAVAILABLE, "the hello did not come in time"));
}

static void introduce(mu_task *task) {
    guest *self = MU_OWNER(task, guest, notice);
    const mu_listener *listener = self->listener;
    pthread_mutex_t *lock = &listener->messenger->helm.lock;
    if (listener->deaf) {
        mu_endpoint_take_back(self->endpoint);
    } else {
        pthread_mutex_unlock(lock);
        listener->connected(listener->context, self->endpoint);
        pthread_mutex_lock(lock);
    }
    forget(self);
}

/* If two ranks have both said hello, the lower one's stands. `*out` is NULL if it needs a new one.
 */
static mu_status find_pair(mu_messenger *messenger, const mu_identity *peer, mu_endpoint **out) {
    uint32_t own = messenger->passport.terms->rank;
    if (!peer->scope.has_rank || peer->scope.rank == own)
        return MU_ERROR(MU_INVALID_ARGUMENT, "only another rank can pair with this one");
    *out = mu_endpoint_of_rank(messenger, peer->scope.rank);
    if (*out &&
        (!(*out)->dialler || (own < peer->scope.rank && mu_dialler_is_committed((*out)->dialler))))
        return MU_ERROR(MU_ALREADY_EXISTS, "it has another endpoint for rank %u", peer->scope.rank);
    return MU_OK;
}

static mu_status on_hello(void *context, mu_unread *items) {
    guest *self = context;
    mu_messenger *messenger = self->listener->messenger;
    mu_item hello;
    mu_identity peer;
    mu_endpoint *endpoint = NULL;
    MU_TRY(mu_wire_read_opener(items, &hello));
    MU_TRY(mu_wire_identify(self->wire, messenger->passport.gate, &peer));
    MU_TRY(mu_backlog_check_room(messenger));
    bool pairs = hello.kind == MU_PB_ITEM_KIND_PAIR;
    if (pairs)
        MU_TRY(find_pair(messenger, &peer, &endpoint));
    else if (hello.kind != MU_PB_ITEM_KIND_HELLO || !self->listener->connected)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "this listener takes no such hello: a rank is reached by its number");
    MU_TRY(mu_wire_say(self->wire, MU_PB_ITEM_KIND_WELCOME, messenger->options.max_message_bytes));
    if (!endpoint)
        MU_TRY(mu_endpoint_create(messenger, pairs ? (int64_t)peer.scope.rank : -1, &endpoint));
    mu_endpoint_connect(endpoint, MU_TAKE(self->wire), &peer, hello.size);
    if (pairs) {
        forget(self);
        return MU_OK;
    }
    stop_waiting(self);
    self->endpoint = mu_endpoint_hand_out(endpoint);
    mu_helm_notify(&messenger->helm, &self->notice);
    return MU_OK;
}

static mu_status greet(mu_listener *listener, mu_request *opening) {
    static const mu_wire_events events = {.heard = on_hello, .ended = on_guest_left};
    mu_messenger *messenger = listener->messenger;
    MU_TRY(mu_passport_check_peer(&messenger->passport, mu_request_identity(opening)));
    if (listener->deaf)
        return MU_ERROR(MU_UNAVAILABLE, "the listener has been closed");
    if (listener->wires == MAX_WIRES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a listener takes at most %d peers", MAX_WIRES);
    MU_SCOPED(mu_free_drop) guest *created = NULL;
    MU_TRY(MU_NEW(created));
    *created = (guest){listener, .expiry.fire = on_expired, .notice.run = introduce};
    MU_TRY(mu_wire_accept(opening, on_wire_gone, listener, &created->wire));
    guest *self = MU_TAKE(created);
    listener->holds += 2;
    listener->wires++;
    mu_list_append(&listener->guests, &self->link);
    mu_wire_hand_to(self->wire, &events, self);
    mu_timer_set(messenger->helm.engine, &self->expiry, mu_now() + messenger->peer_timeout);
    mu_status status = mu_wire_say(self->wire, MU_PB_ITEM_KIND_GREETING, 0);
    if (mu_failed(status))
        turn_away(self, status);
    return MU_OK;
}

static mu_status talk(void *listener, mu_request *request, const mu_parcel *parcel) {
    if (!parcel)
        return greet(listener, request);
    mu_wire_serve(request, parcel);
    return MU_OK;
}

mu_status mu_listener_create(mu_messenger *messenger, const mu_listener_options *options,
                             mu_listener **out) {
    const mu_passport *passport = &messenger->passport;
    mu_server_options serving = {
        .services = {&mu_rpc_peer},
        .listen.port = options->port,
        .credentials = &passport->credentials,
        .gate = passport->gate,
        .tls_only = messenger->options.tls_only,
        .keepalive = messenger->peer_timeout,
        .max_message_bytes = MU_MAX_PARCEL_BYTES,
    };
    if (mu_text_is_set(options->host))
        MU_TRY(mu_address_parse(options->host, options->port, &serving.listen));
    MU_SCOPED(mu_listener_drop) mu_listener *listener = NULL;
    MU_TRY(MU_NEW(listener));
    *listener =
        (mu_listener){messenger, .connected = options->connected, .context = options->context,
                      .holds = 1, .ending.run = destroy_between_steps};
    mu_list_init(&listener->guests);
    MU_TRY(mu_server_create(messenger->helm.engine, &serving, &listener->server));
    mu_rpc_peer_talk_serve(listener->server, talk, listener);
    MU_TRY(mu_server_start(listener->server));
    mu_address place = mu_host_is_wildcard(serving.listen.host) ? passport->home : serving.listen;
    place.port = mu_server_port(listener->server);
    mu_text_append(listener->address, sizeof listener->address, "%s@%s", passport->terms->name,
                   mu_address_format(&place).text);
    mu_list_append(&messenger->listeners, &listener->link);
    *out = MU_TAKE(listener);
    return MU_OK;
}

mu_status mu_listener_open(mu_engine *engine, const mu_listener_options *options,
                           mu_listener **out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    mu_listener_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    if (!settings.connected)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a listener needs a `connected` callback");
    MU_ENTER(messenger);
    MU_TRY(mu_messenger_check_open(messenger));
    MU_AT_HELM(&messenger->helm);
    return mu_listener_create(messenger, &settings, out);
}

static void deafen(mu_listener *listener) {
    listener->deaf = true;
    mu_server_stop_listening(listener->server);
    MU_LIST_EACH (at, &listener->guests)
        turn_away(MU_OWNER(at, guest, link),
                  MU_ERROR(MU_UNAVAILABLE, "the listener has been closed"));
}

void mu_listener_close(mu_listener *listener) {
    if (!listener)
        return;
    MU_ENTER(listener->messenger);
    MU_AT_HELM(&listener->messenger->helm);
    deafen(listener);
    if (listener->holds == 1)
        destroy(listener);
    else
        let_go(listener);
}

void mu_listeners_deafen(mu_messenger *messenger) {
    MU_LIST_EACH (at, &messenger->listeners)
        deafen(MU_OWNER(at, mu_listener, link));
}

void mu_listeners_destroy(mu_messenger *messenger) {
    while (!mu_list_is_empty(&messenger->listeners))
        destroy(MU_OWNER(mu_list_pop(&messenger->listeners), mu_listener, link));
}

uint16_t mu_listener_port(const mu_listener *listener) {
    return mu_server_port(listener->server);
}

const char *mu_listener_address(const mu_listener *listener) {
    return listener->address;
}
