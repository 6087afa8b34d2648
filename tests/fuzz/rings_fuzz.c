/* A stream in shared memory, whose other end writes what it likes there. An input says which end is
 * the product's, and then each piece is a move by one of the two.
 *
 * For as long as the peer leaves the marks alone, each end must get just what the other wrote, and
 * be woken for it. Whatever it does, the engine must come to rest, and the stream must end. */
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/ring.h"
#include "rpc/shortcut.h"
#include "support/input.h"

typedef enum move {
    /* The product's. */
    RECEIVE,
    SEND,
    FINISH,
    /* The peer's. */
    WRITE_MESSAGE,
    WRITE_BYTES,
    READ,
    DOZE,
    HANG_UP,
    MOVE_MARK,
    SET_FLAG,
    MOVES
} move;

enum {
    MOST_MOVES = 32,
    MOST_STEPS = 4096,
    LAST_RECEIVES = 16
};

#define MOST_BYTES (3 * MU_RING_BYTES) /* each way */

typedef struct shared {
    mu_ring to_server, to_caller;
} shared;

typedef struct stream {
    grpc_call *call;
    mu_shortcut *shortcut;
    mu_operation sending, receiving;
    grpc_byte_buffer *outgoing, *incoming;
    bool sent_last, received_last;

    mu_handover peer;
    mu_ring_end writer, reader;
    bool tampered;

    /* What each has written that the other has yet to get, with the lengths. */
    mu_buffer from_peer, from_product;
    size_t sent;
} stream;

static mu_engine *engine;
static grpc_channel *nowhere; /* whose calls are only there to be cancelled */

static void on_sent(mu_operation *operation, bool succeeded) {
    (void)succeeded;
    grpc_byte_buffer_drop(&MU_OWNER(operation, stream, sending)->outgoing);
}

/* `bytes` are the next that were written. */
static void check_next(const stream *self, mu_buffer *written, const void *bytes, size_t size) {
    if (self->tampered)
        return;
    CHECK(size <= written->size);
    CHECK(are_same(mu_reader_of(mu_buffer_data(written), size), mu_reader_of(bytes, size)));
    mu_buffer_consume(written, size);
}

static void on_received(mu_operation *operation, bool succeeded) {
    stream *self = MU_OWNER(operation, stream, receiving);
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *message = MU_TAKE(self->incoming);
    CHECK(succeeded);
    self->received_last = !message;
    if (!message)
        return;
    const grpc_slice_buffer *slices = &message->data.raw.slice_buffer;
    check_next(self, &self->from_peer, &(uint32_t){(uint32_t)slices->length}, sizeof(uint32_t));
    for (size_t i = 0; i < slices->count; i++)
        check_next(self, &self->from_peer, GRPC_SLICE_START_PTR(slices->slices[i]),
                   GRPC_SLICE_LENGTH(slices->slices[i]));
}

static void come_to_rest(void) {
    for (int steps = 0; mu_engine_step(engine, 0) || !mu_engine_doze(engine, &(mu_time){0});)
        CHECK(++steps < MOST_STEPS);
}

static void receive(stream *self) {
    if (!self->receiving.pending && !self->received_last)
        mu_shortcut_receive(self->shortcut, &self->incoming, &self->receiving);
}

/* Mostly small, and otherwise about that of a stride or of a ring. */
static size_t take_size(mu_reader *piece) {
    static const size_t bases[] = {0, 0, 0, 0, 0, 0, 64 * MU_KIB - 8, MU_RING_BYTES - 12};
    size_t base = bases[take_choice(piece, MU_COUNT(bases))];
    return base + take_choice(piece, 16);
}

/* Adds a length, and so many bytes. */
static void take_message(mu_reader piece, mu_buffer *out) {
    size_t size = take_size(&piece);
    add_bytes(out, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    add_repeated(out, piece, size);
}

static void send_message(stream *self, mu_reader piece) {
    if (self->sending.pending || self->sent_last || self->sent > MOST_BYTES)
        return;
    size_t start = self->from_product.size + sizeof(uint32_t);
    take_message(piece, &self->from_product);
    const char *bytes = (const char *)mu_buffer_data(&self->from_product) + start;
    size_t size = self->from_product.size - start;
    self->sent += size;
    grpc_slice slices[] = {grpc_slice_from_copied_buffer(bytes, size / 3),
                           grpc_slice_from_copied_buffer(bytes + size / 3, size - size / 3)};
    self->outgoing = grpc_raw_byte_buffer_create(slices, MU_COUNT(slices));
    for (size_t i = 0; i < MU_COUNT(slices); i++)
        grpc_slice_unref(slices[i]);
    if (mu_shortcut_send(self->shortcut, self->outgoing, &self->sending))
        grpc_byte_buffer_drop(&self->outgoing);
}

/* `awaited` is what the product is asleep for at the other end, if it is pending. */
static void commit(stream *self, mu_ring_end *end, const mu_operation *awaited) {
    bool wakes = mu_ring_commit(end);
    CHECK(wakes || !awaited->pending || self->tampered);
    if (wakes)
        send(self->peer.socket, "", 1, MSG_NOSIGNAL);
}

/* As many as there is room for. */
static void write_bytes(stream *self, mu_reader bytes) {
    size_t size = MU_MIN(bytes.left, mu_ring_available(&self->writer));
    if (size == 0 || self->writer.at > MOST_BYTES)
        return;
    mu_ring_write(&self->writer, bytes.at, size);
    add_bytes(&self->from_peer, bytes.at, size);
    commit(self, &self->writer, &self->receiving);
}

static void write_message(stream *self, mu_reader piece) {
    MU_SCOPED(mu_buffer_clear) mu_buffer message = {0};
    take_message(piece, &message);
    write_bytes(self, contents_of(&message));
}

static void read_bytes(stream *self, size_t wanted) {
    static uint8_t bytes[MU_RING_BYTES];
    size_t size = MU_MIN(wanted, mu_ring_available(&self->reader));
    mu_ring_read(&self->reader, bytes, size);
    check_next(self, &self->from_product, bytes, size);
    commit(self, &self->reader, &self->sending);
}

static mu_ring *take_ring(const stream *self, mu_reader *piece) {
    return take_choice(piece, 2) ? self->reader.ring : self->writer.ring;
}

static mu_ring_mark *take_mark(mu_ring *ring, mu_reader *piece) {
    return take_choice(piece, 2) ? &ring->reader : &ring->writer;
}

static void move_mark(stream *self, mu_reader piece) {
    mu_ring_mark *mark = take_mark(take_ring(self, &piece), &piece);
    bool back = take_choice(&piece, 2);
    uint64_t distance = take_size(&piece);
    distance <<= take_choice(&piece, 64);
    mark->at += back ? -distance : distance;
    self->tampered = true;
}

/* To any byte. */
static void set_flag(stream *self, mu_reader piece) {
    mu_ring *ring = take_ring(self, &piece);
    void *flag = take_choice(&piece, 2) ? &take_mark(ring, &piece)->dozing : &ring->finished;
    memset(flag, (int)take_choice(&piece, UINT8_MAX + 1), 1);
    self->tampered = true;
}

static void play(stream *self, mu_reader piece) {
    switch ((move)take_choice(&piece, MOVES)) {
    case RECEIVE:
        receive(self);
        break;
    case SEND:
        send_message(self, piece);
        break;
    case FINISH:
        if (!self->sending.pending) {
            mu_shortcut_finish(self->shortcut);
            self->sent_last = true;
        }
        break;
    case WRITE_MESSAGE:
        write_message(self, piece);
        break;
    case WRITE_BYTES:
        write_bytes(self, piece);
        break;
    case READ:
        read_bytes(self, take_size(&piece));
        break;
    case DOZE:
        mu_ring_doze(take_choice(&piece, 2) ? &self->reader : &self->writer);
        break;
    case HANG_UP:
        shutdown(self->peer.socket, SHUT_RDWR);
        break;
    case MOVE_MARK:
        move_mark(self, piece);
        break;
    default:
        set_flag(self, piece);
    }
    come_to_rest();
}

static void open_stream(stream *self, bool serves) {
    *self = (stream){.sending.done = on_sent, .receiving.done = on_received};
    self->call = grpc_channel_create_call(nowhere, NULL, 0, mu_engine_queue(engine),
                                          grpc_slice_from_static_string("/rings"), NULL,
                                          mu_time_to_grpc(MU_NEVER), NULL);
    mu_invitation invitation;
    MU_SCOPED(mu_fd_drop) int listener = -1;
    MUST(mu_handover_invite(&invitation, &listener));
    if (serves) {
        MUST(mu_shortcut_give(engine, self->call, &invitation, &self->shortcut));
        MUST(mu_handover_receive(listener, &invitation, sizeof(shared), &self->peer));
    } else {
        MUST(mu_handover_give(&invitation, sizeof(shared), &self->peer));
        MUST(mu_shortcut_take(engine, self->call, listener, &invitation, &self->shortcut));
    }
    shared *rings = self->peer.memory;
    self->writer = (mu_ring_end){serves ? &rings->to_server : &rings->to_caller, .writes = true};
    self->reader = (mu_ring_end){serves ? &rings->to_caller : &rings->to_server, .writes = false};
}

static bool starts_with_message(mu_reader bytes) {
    uint32_t size = 0;
    return !mu_failed(mu_reader_u32(&bytes, &size)) && size <= bytes.left;
}

/* The peer has gone, and the product takes what it has left. */
static void drain(stream *self) {
    mu_shortcut_end(self->shortcut);
    for (int i = 0; i < LAST_RECEIVES; i++) {
        receive(self);
        come_to_rest();
        CHECK(!self->receiving.pending && !self->sending.pending);
    }
    if (self->received_last && !self->tampered)
        CHECK(!starts_with_message(contents_of(&self->from_peer)));
    /* A mark that no reading will reach would have the ring go round for ever. */
    const mu_ring *ring = self->writer.ring;
    CHECK(self->received_last || ring->writer.at - ring->reader.at <= MU_RING_BYTES);
}

static void close_stream(stream *self) {
    mu_shortcut_destroy(self->shortcut);
    grpc_call_unref(self->call);
    munmap(self->peer.memory, sizeof(shared));
    mu_fd_drop(&self->peer.socket);
    mu_buffer_clear(&self->from_peer);
    mu_buffer_clear(&self->from_product);
}

mu_status fuzz_one(mu_reader input) {
    MU_SCOPED(close_stream) stream self;
    open_stream(&self, take_choice(&input, 2));
    for (int i = 0; i < MOST_MOVES && input.left > 0; i++)
        play(&self, take_piece(&input));
    drain(&self);
    return MU_OK;
}

static void add_move(mu_buffer *seed, move kind, const char *details) {
    add_format(seed, "%c%s" CUT, '0' + kind, details);
}

void fuzz_begin(void) {
    MUST(mu_engine_create(&engine));
    nowhere = grpc_lame_client_channel_create("nowhere", GRPC_STATUS_UNAVAILABLE, "nowhere");

    static const char *const messages[] = {"00", "05small", "69a stride", "78a ring"};
    mu_buffer seed = {0};
    for (size_t i = 0; i < MU_COUNT(messages); i++) {
        add_format(&seed, "%zu", i % 2);
        for (int round = 0; round < 2; round++) {
            add_move(&seed, RECEIVE, "");
            add_move(&seed, WRITE_MESSAGE, messages[i]);
            add_move(&seed, DOZE, "1");
            add_move(&seed, SEND, messages[i]);
            add_move(&seed, READ, "69");
        }
        add_move(&seed, FINISH, "");
        add_move(&seed, HANG_UP, "");
        sow(&seed);
    }

    static const struct {
        move kind;
        const char *details;
    } faults[] = {{WRITE_BYTES, "too long"}, {MOVE_MARK, "000080"}, {MOVE_MARK, "001010"},
                  {MOVE_MARK, "110690"},     {SET_FLAG, "001"},     {SET_FLAG, "1113"}};
    for (size_t i = 0; i < MU_COUNT(faults); i++) {
        add_format(&seed, "%zu", i % 2);
        add_move(&seed, RECEIVE, "");
        add_move(&seed, faults[i].kind, faults[i].details);
        add_move(&seed, SEND, "05small");
        sow_unchecked(&seed);
    }
}
