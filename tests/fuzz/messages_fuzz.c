/* The items that a peer sends to an engine's listener, among the calls of the program that owns the
 * engine. An input is whether to use shared memory, and then pieces that each start with a move. */
#include <stdlib.h>
#include <string.h>

#include "client/messaging/active.h"
#include "client/messaging/endpoint.h"
#include "muster/coordinator.h"
#include "services.h"
#include "support/input.h"
#include "support/network.h"

#define LARGE (MU_EAGER_BYTES + 1)
#define OWNER "owner"

enum {
    MOST_TRANSFERS = 32,
    CAPACITY = 16,
    MEMORY_KIND = 1
};

typedef enum move {
    PARCEL, /* the rest of the piece */
    SEND,   /* this and the next three are followed by a choice of size, or of tag */
    RECEIVE,
    SEND_ACTIVE,
    CANCEL,
    RECEIVE_ACTIVE,
    FLUSH,
    CLOSE,
    MOVES
} move;

static struct {
    mu_coordinator *coordinator;
    mu_engine *engine, *peer;
    mu_channel *channels[2]; /* the peer's, over TLS and with a shortcut */
    uint8_t outgoing[LARGE];
} site;

static struct conversation {
    mu_call *call; /* NULL once it has ended */
    mu_status outcome;
    uint64_t sent;
    mu_endpoint *endpoint; /* once the listener has accepted it */
    bool closed;
    mu_transfer *transfers[MOST_TRANSFERS];
    void *buffers[MOST_TRANSFERS];
    size_t count;
} talk;

/* The hold keeps it there to be looked at, after the program has closed it. */
static void on_connected(void *context, mu_endpoint *endpoint) {
    (void)context;
    MU_ENTER(endpoint->messenger);
    endpoint->holds++;
    talk.endpoint = endpoint;
}

static bool on_active(void *context, const mu_message_info *message) {
    (void)context;
    if (message->length > 0)
        memset(message->data, 0, message->length);
    return false;
}

static void *allocate_little(void *context, size_t size) {
    (void)context;
    return size <= CAPACITY ? malloc(size) : NULL;
}

static void release(void *context, void *data) {
    (void)context;
    free(data);
}

/* Whatever the engine has heard, what it says is whole items. */
static void on_parcel(void *context, mu_status status, const mu_parcel *parcel) {
    (void)context;
    if (!parcel) {
        talk.call = NULL;
        talk.outcome = status;
        return;
    }
    for (mu_item item; mu_unread_take(parcel->unread, &item, sizeof item);) {
        bool laden = item.kind == MU_PB_ITEM_KIND_TAGGED || item.kind == MU_PB_ITEM_KIND_ACTIVE ||
                     item.kind == MU_PB_ITEM_KIND_CHUNK;
        CHECK(item.kind >= MU_PB_ITEM_KIND_GREETING && item.kind <= MU_PB_ITEM_KIND_BYE);
        CHECK(!laden || mu_unread_take(parcel->unread, NULL, item.size));
    }
    CHECK(mu_unread_size(parcel->unread) == 0);
}

static void make_passes(void) {
    bool worked = mu_engine_progress(site.engine);
    mu_engine_step(site.peer, worked ? 0 : mu_now() + 100 * MU_MICROSECOND);
}

/* Returns once the engine has heard it. The first is the hello. */
static void send_parcel(mu_reader items) {
    MU_SCOPED(mu_blob_drop) mu_blob *blob = NULL;
    MUST(mu_blob_copy(items.at, items.left, &blob));
    MUST(mu_rpc_peer_talk_send(talk.call, &(mu_parcel){.items = blob}));
    while (talk.call && (!talk.endpoint || talk.endpoint->in.parcels < talk.sent))
        make_passes();
    talk.sent++;
}

static void start_transfer(move kind, size_t choice) {
    static const size_t sizes[] = {0, 1, CAPACITY, LARGE};
    size_t size = sizes[choice % MU_COUNT(sizes)];
    mu_transfer **out = &talk.transfers[talk.count];
    void **buffer = &talk.buffers[talk.count++];
    if (kind == SEND) {
        MUST(mu_tag_send(talk.endpoint, choice, site.outgoing, size, NULL, out));
    } else if (kind == RECEIVE) {
        MUST(mu_allocated(*buffer = mu_allocate(size, 1)));
        MUST(mu_tag_recv(site.engine, choice < 4 ? talk.endpoint : NULL, 1,
                         choice % 2 ? MU_EXACT_TAG : MU_ANY_TAG, *buffer, size, NULL, out));
    } else if (kind == SEND_ACTIVE) {
        MUST(mu_active_send(talk.endpoint, NULL, site.outgoing, size, NULL, out));
    } else {
        MUST((kind == FLUSH ? mu_endpoint_flush : mu_active_recv)(talk.endpoint, NULL, out));
    }
}

static void close_endpoint(void) {
    if (!talk.closed)
        mu_endpoint_close(talk.endpoint);
    talk.closed = true;
}

static void make_move(mu_reader piece) {
    move kind = (move)take_choice(&piece, MOVES);
    if (kind == PARCEL)
        send_parcel(piece);
    else if (kind == CANCEL && talk.count > 0)
        mu_transfer_cancel(talk.transfers[take_choice(&piece, talk.count)], 0);
    else if (kind == CLOSE && talk.endpoint)
        close_endpoint();
    else if (kind != CANCEL && talk.endpoint && !talk.closed && talk.count < MOST_TRANSFERS)
        start_transfer(kind, take_choice(&piece, 8));
}

/* Nothing of a peer that has gone may stay, once its messages have been received. */
static void forget_peer(void) {
    close_endpoint();
    if (talk.endpoint) {
        MU_ENTER(talk.endpoint->messenger);
        mu_endpoint_let_go(talk.endpoint);
    }
    mu_engine_cancel_all(site.engine, 0);
    while (mu_tag_probe(site.engine, NULL, 0, MU_ANY_TAG, NULL))
        MUST(mu_tag_recv(site.engine, NULL, 0, MU_ANY_TAG, NULL, 0, NULL, NULL));
    mu_engine_progress(site.engine);
    for (size_t i = 0; i < talk.count; i++) {
        mu_status outcome;
        CHECK(mu_transfer_test(talk.transfers[i], &outcome, NULL));
        check_outcome(outcome);
        mu_transfer_release(talk.transfers[i]);
        free(talk.buffers[i]);
    }
    mu_engine_info info = {.size = sizeof info};
    MUST(mu_engine_get_info(site.engine, &info));
    CHECK(info.endpoints == 0 && info.transfers == 0);
}

mu_status fuzz_one(mu_reader input) {
    talk = (struct conversation){0};
    MUST(mu_rpc_peer_talk_start(site.channels[take_choice(&input, 2)], MU_NEVER, on_parcel, NULL,
                                &talk.call));
    while (talk.call && input.left > 0)
        make_move(take_piece(&input));
    if (talk.call)
        mu_call_finish_sending(talk.call);
    while (talk.call)
        make_passes();
    forget_peer();
    return talk.outcome;
}

static void close_site(void) {
    for (size_t i = 0; i < MU_COUNT(site.channels); i++)
        mu_channel_close(site.channels[i]);
    mu_engine_destroy(site.peer);
    mu_engine_close(site.engine);
    mu_coordinator_destroy(site.coordinator);
}

static void open_engine(void) {
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = "coordinator";
    config.log_level = MU_LOG_ERROR;
    MUST(mu_coordinator_create(&config, &site.coordinator));
    MUST(mu_coordinator_start(site.coordinator));

    mu_cluster *cluster = NULL;
    MUST(mu_connect(&(mu_connect_options){sizeof(mu_connect_options),
                                          mu_coordinator_address(site.coordinator),
                                          .credentials = mu_coordinator_admin(site.coordinator)},
                    &cluster));
    MUST(mu_engine_open(cluster,
                        &(mu_engine_options){sizeof(mu_engine_options), .max_message_bytes = MU_MIB,
                                             .unmatched_bytes = MU_KIB},
                        &site.engine));
    mu_cluster_close(cluster);
    MUST(mu_active_register(site.engine, OWNER, 0, on_active, NULL));
    MUST(mu_active_register_allocator(
        site.engine, MEMORY_KIND,
        &(mu_allocator){sizeof(mu_allocator), allocate_little, release, NULL}));
}

/* The peer borrows the engine's own certificate. */
static void open_site(void) {
    mu_listener *listener = NULL;
    open_engine();
    MUST(mu_listener_open(
        site.engine,
        &(mu_listener_options){sizeof(mu_listener_options), "127.0.0.1", 0, on_connected, NULL},
        &listener));
    const mu_passport *passport = &mu_messenger_of(site.engine)->passport;
    mu_channel_target target = {.title = "the engine"};
    MU_SET_TEXT(target.name, mu_peer_name(passport->terms->name).text);
    MUST(mu_engine_create(&site.peer));
    for (size_t i = 0; i < MU_COUNT(site.channels); i++) {
        target.tls_only = i == 0;
        MUST(mu_channel_open_to(site.peer, &passport->credentials, &target,
                                &(mu_address){"127.0.0.1", mu_listener_port(listener)},
                                &site.channels[i]));
    }
    CHECK(atexit(close_site) == 0);
}

#define ITEM(name, ...) ((mu_item){MU_PB_ITEM_KIND_##name, __VA_ARGS__})

static void add_parcel(mu_buffer *seed, mu_item item, const char *body) {
    add_format(seed, "%d", PARCEL);
    add_bytes(seed, &item, sizeof item);
    add_format(seed, "%s" CUT, body);
}

static void add_move(mu_buffer *seed, move kind, int choice) {
    add_format(seed, "%d%d" CUT, kind, choice);
}

static void add_tagged(mu_buffer *seed) {
    add_move(seed, RECEIVE, 2);
    add_parcel(seed, ITEM(TAGGED, .tag = 1, .size = 3), "abc");
    add_parcel(seed, ITEM(TAGGED, .tag = 1, .size = 2), "de");
    add_move(seed, RECEIVE, 5);
    add_parcel(seed, ITEM(TAGGED_OFFER, .tag = 1, .size = 4), "");
    add_move(seed, RECEIVE, 2);
    add_parcel(seed, ITEM(CHUNK, .tag = 1, .size = 4), "fghi");
    add_parcel(seed, ITEM(TAGGED_OFFER, .tag = 2, .size = LARGE), "");
    add_parcel(seed, ITEM(RETRACT, .tag = 2), "");
}

static void add_active(mu_buffer *seed) {
    uint64_t handler = mu_active_key(OWNER, 0);
    add_parcel(seed, ITEM(ACTIVE_OFFER, MEMORY_KIND, handler, 2), "");
    add_parcel(seed, ITEM(ACTIVE, .tag = handler, .size = 1), "a");
    add_parcel(seed, ITEM(CHUNK, .tag = 1, .size = 2), "bc");
    add_parcel(seed, ITEM(ACTIVE, .size = 1), "d");
    add_move(seed, RECEIVE_ACTIVE, 0);
    add_parcel(seed, ITEM(ACTIVE_OFFER, MEMORY_KIND, handler, LARGE), "");
    add_move(seed, RECEIVE_ACTIVE, 0);
    add_parcel(seed, ITEM(ACTIVE_OFFER, MEMORY_KIND, .size = LARGE), "");
    add_parcel(seed, ITEM(FLUSH, .tag = 0), "");
}

static void add_sends(mu_buffer *seed) {
    add_move(seed, SEND, 3);
    add_move(seed, SEND_ACTIVE, 3);
    add_move(seed, SEND, 3);
    add_move(seed, SEND, 1);
    add_move(seed, FLUSH, 0);
    add_parcel(seed, ITEM(CREDIT, .size = MU_ITEM_COST), "");
    add_parcel(seed, ITEM(ACCEPT, .tag = 1, .size = CAPACITY), "");
    add_parcel(seed, ITEM(DECLINE, .tag = 2), "");
    add_move(seed, CANCEL, 2);
    add_parcel(seed, ITEM(RECEIPT, .tag = 9), "");
    add_move(seed, CLOSE, 0);
}

void fuzz_begin(void) {
    static void (*const plots[])(mu_buffer *) = {add_tagged, add_active, add_sends};
    leave_network();
    open_site();
    for (size_t i = 0; i < 2 * MU_COUNT(plots); i++) {
        mu_buffer seed = {0};
        add_format(&seed, "%zu", i % 2);
        add_parcel(&seed, ITEM(HELLO, MU_PEER_PROTOCOL, .size = MU_MIB), "");
        plots[i / 2](&seed);
        add_parcel(&seed, ITEM(BYE, .tag = 9), "");
        sow(&seed);
    }
}
