#include "rpc/shortcut.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/ring.h"
#include "rpc/method.h"
#include "rpc/watcher.h"

/* A long message is committed in strides, so that one end copies out while the other copies in. */
#define STRIDE (64 * MU_KIB)

/* Each message in a ring follows its length. */
typedef uint32_t length;

typedef struct shared {
    mu_ring to_server, to_caller;
} shared;

struct mu_shortcut {
    mu_engine *engine;
    grpc_call *call;
    shared *memory;
    mu_source source;
    mu_watcher *watcher;
    mu_watch doorbell; /* the socket, on which each end wakes the other */
    bool ended;

    mu_ring_end out;
    mu_operation *sending;
    const grpc_slice_buffer *outgoing;
    bool announced;
    size_t slice, offset;

    mu_ring_end in;
    mu_operation *receiving;
    grpc_byte_buffer **destination;
    uint8_t *incoming; /* NULL between messages */
    size_t filled, expected;
};

static void commit(mu_shortcut *self, mu_ring_end *end) {
    /* If this fails, the other has gone or has yet to hear an earlier one. */
    if (mu_ring_commit(end))
        send(self->doorbell.fd, "", 1, MSG_NOSIGNAL);
}

/* Having woken the engine is all that it is for. The call tells if the other end has gone. */
static void on_doorbell(mu_watch *watch) {
    char rings[64];
    ssize_t count = recv(watch->fd, rings, sizeof rings, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        mu_watch_cancel(MU_OWNER(watch, mu_shortcut, doorbell)->watcher, watch);
}

static bool can_send(const mu_shortcut *self) {
    return self->sending && (self->ended || mu_ring_available(&self->out) >= sizeof(length));
}

/* Whether the whole message is in the ring. */
static bool push(mu_shortcut *self) {
    size_t room = self->ended ? 0 : mu_ring_available(&self->out);
    if (room < sizeof(length))
        return false;
    if (!self->announced) {
        mu_ring_write(&self->out, &(length){(length)self->outgoing->length}, sizeof(length));
        room -= sizeof(length);
        self->announced = true;
    }
    while (room > 0 && self->slice < self->outgoing->count) {
        const grpc_slice *slice = &self->outgoing->slices[self->slice];
        size_t part = MU_MIN(MU_MIN(GRPC_SLICE_LENGTH(*slice) - self->offset, room), STRIDE);
        mu_ring_write(&self->out, GRPC_SLICE_START_PTR(*slice) + self->offset, part);
        room -= part;
        self->offset += part;
        if (self->offset == GRPC_SLICE_LENGTH(*slice))
            self->slice++, self->offset = 0;
        if (part == STRIDE)
            commit(self, &self->out);
    }
    commit(self, &self->out);
    return self->slice == self->outgoing->count;
}

static bool has_bytes(const mu_shortcut *self) {
    return mu_ring_available(&self->in) >= (self->incoming ? 1 : sizeof(length));
}

static bool can_receive(const mu_shortcut *self) {
    return self->receiving && (self->ended || self->in.ring->finished || has_bytes(self));
}

static mu_status begin_message(mu_shortcut *self) {
    length size = 0;
    mu_ring_read(&self->in, &size, sizeof size);
    if (size > MU_MAX_MESSAGE_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a message of %u bytes is too large", size);
    self->filled = 0;
    self->expected = size;
    return mu_allocated(self->incoming = malloc(MU_MAX(size, 1)));
}

/* Whether the receive is over, with a message or without. */
static bool pull(mu_shortcut *self) {
    if (!has_bytes(self))
        return true;
    if (!self->incoming) {
        mu_status status = begin_message(self);
        if (mu_failed(status)) {
            grpc_call_cancel_with_status(self->call, (grpc_status_code)status.code, status.message,
                                         NULL);
            return true;
        }
    }
    size_t left = MU_MIN(mu_ring_available(&self->in), self->expected - self->filled);
    do {
        size_t part = MU_MIN(left, STRIDE);
        mu_ring_read(&self->in, self->incoming + self->filled, part);
        commit(self, &self->in);
        self->filled += part;
        left -= part;
    } while (left > 0);
    if (self->filled < self->expected)
        return false;
    grpc_slice whole = grpc_slice_new(MU_TAKE(self->incoming), self->expected, free);
    *self->destination = grpc_raw_byte_buffer_create(&whole, 1);
    grpc_slice_unref(whole);
    return true;
}

/* Completing an operation may destroy the shortcut, so that comes last. */
static bool poll_rings(mu_source *source) {
    mu_shortcut *self = MU_OWNER(source, mu_shortcut, source);
    mu_ring_rouse(&self->in);
    mu_ring_rouse(&self->out);
    bool sends = can_send(self);
    if (sends && (push(self) || self->ended)) {
        mu_operation_finish(self->engine, MU_TAKE(self->sending), !self->ended);
        return true;
    }
    bool receives = can_receive(self);
    if (receives && pull(self))
        mu_operation_finish(self->engine, MU_TAKE(self->receiving), true);
    else if (sends || receives)
        mu_engine_expect_soon(self->engine);
    return sends || receives;
}

static bool doze(mu_source *source) {
    mu_shortcut *self = MU_OWNER(source, mu_shortcut, source);
    if (self->sending)
        mu_ring_doze(&self->out);
    if (self->receiving)
        mu_ring_doze(&self->in);
    return !can_send(self) && !can_receive(self);
}

static mu_status create(mu_engine *engine, grpc_call *call, mu_shortcut **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_shortcut){.engine = engine,
                          .call = call,
                          .source = {poll_rings, doze},
                          .doorbell = {.fd = -1, .ready = on_doorbell}};
    return MU_OK;
}

static mu_status open_rings(mu_shortcut *self, mu_handover handover, bool serves) {
    shared *memory = self->memory = handover.memory;
    self->doorbell.fd = handover.socket;
    self->out = (mu_ring_end){serves ? &memory->to_caller : &memory->to_server, .writes = true};
    self->in = (mu_ring_end){serves ? &memory->to_server : &memory->to_caller, .writes = false};
    MU_TRY(mu_engine_watcher(self->engine, &self->watcher));
    MU_TRY(mu_watch_set(self->watcher, &self->doorbell, MU_READABLE));
    mu_engine_add_source(self->engine, &self->source);
    return MU_OK;
}

mu_status mu_shortcut_give(mu_engine *engine, grpc_call *call, const mu_invitation *invitation,
                           mu_shortcut **out) {
    MU_SCOPED(mu_shortcut_drop) mu_shortcut *self = NULL;
    mu_handover handover;
    MU_TRY(create(engine, call, &self));
    MU_TRY(mu_handover_give(invitation, sizeof(shared), &handover));
    MU_TRY(open_rings(self, handover, true));
    *out = MU_TAKE(self);
    return MU_OK;
}

mu_status mu_shortcut_take(mu_engine *engine, grpc_call *call, int listener,
                           const mu_invitation *invitation, mu_shortcut **out) {
    MU_SCOPED(mu_shortcut_drop) mu_shortcut *self = NULL;
    mu_handover handover;
    MU_TRY(create(engine, call, &self));
    MU_TRY(mu_handover_receive(listener, invitation, sizeof(shared), &handover));
    MU_TRY(open_rings(self, handover, false));
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_shortcut_destroy(mu_shortcut *shortcut) {
    mu_list_remove(&shortcut->source.link);
    mu_watch_cancel(shortcut->watcher, &shortcut->doorbell);
    mu_fd_drop(&shortcut->doorbell.fd);
    if (shortcut->memory)
        munmap(shortcut->memory, sizeof(shared));
    free(shortcut->incoming);
    free(shortcut);
}

bool mu_shortcut_send(mu_shortcut *shortcut, grpc_byte_buffer *message, mu_operation *operation) {
    shortcut->outgoing = &message->data.raw.slice_buffer;
    shortcut->announced = false;
    shortcut->slice = shortcut->offset = 0;
    if (push(shortcut))
        return true;
    shortcut->sending = mu_operation_begin(shortcut->engine, operation);
    mu_engine_expect_soon(shortcut->engine);
    mu_engine_nudge(shortcut->engine);
    return false;
}

void mu_shortcut_receive(mu_shortcut *shortcut, grpc_byte_buffer **out, mu_operation *operation) {
    shortcut->destination = out;
    shortcut->receiving = mu_operation_begin(shortcut->engine, operation);
    mu_engine_nudge(shortcut->engine);
}

void mu_shortcut_finish(mu_shortcut *shortcut) {
    shortcut->out.ring->finished = true;
    commit(shortcut, &shortcut->out);
}

void mu_shortcut_end(mu_shortcut *shortcut) {
    shortcut->ended = true;
}
