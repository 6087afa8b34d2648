#include "worker/experts/fetcher.h"

#include <string.h>

#include "base/text.h"
#include "rpc/dial.h"
#include "services.h"
#include "weights/library.h"

#define DIAL_TIMEOUT (5 * MU_SECOND)
#define READ_TIMEOUT (30 * MU_SECOND)
#define LOOK_INTERVAL (100 * MU_MILLISECOND)

enum {
    WINDOW = 4, /* reads in flight */
    TRIES = 2,  /* that rpc/channel.h asks for */
};

typedef struct source {
    const mu_pb_source *named;
    mu_channel *channel;
    unsigned misses; /* calls in a row that did not reach it */
    mu_status failure;
} source;

typedef struct piece {
    mu_call *call; /* NULL once it has ended */
    char *to;
    size_t size;
    mu_status status;
} piece;

struct mu_fetcher {
    const mu_credentials *credentials;
    const mu_request *order;
    mu_engine *engine;
    source sources[MU_MAX_SOURCES]; /* the complete ones first */
    size_t count, complete;
};

mu_status mu_load_check_wanted(const mu_request *order) {
    return mu_request_is_abandoned(order) ? MU_ERROR(MU_CANCELLED, "the load was called off")
                                          : MU_OK;
}

static void add_sources(mu_fetcher *self, const mu_pb_load_request *load, bool complete) {
    for (size_t i = 0; i < load->n_sources && self->count < MU_MAX_SOURCES; i++)
        if ((bool)load->sources[i]->complete == complete)
            self->sources[self->count++].named = load->sources[i];
}

mu_status mu_fetcher_create(const mu_credentials *credentials, const mu_request *order,
                            const mu_pb_load_request *load, mu_fetcher **out) {
    MU_SCOPED(mu_fetcher_drop) mu_fetcher *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (mu_fetcher){.credentials = credentials, .order = order};
    add_sources(self, load, true);
    self->complete = self->count;
    add_sources(self, load, false);
    MU_TRY(mu_engine_create(&self->engine));
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_fetcher_destroy(mu_fetcher *fetcher) {
    for (size_t i = 0; i < fetcher->count; i++)
        mu_channel_drop(&fetcher->sources[i].channel);
    mu_engine_drop(&fetcher->engine);
    free(fetcher);
}

static mu_status connect_to(const mu_fetcher *self, source *peer) {
    if (peer->channel)
        return MU_OK;
    if (*peer->named->worker_id)
        return mu_channel_open(self->engine, self->credentials, peer->named->worker_id,
                               peer->named->address, &peer->channel);
    return mu_dial_wait(self->engine, self->credentials, MU_DIAL_DIRECT, mu_now() + DIAL_TIMEOUT,
                        &peer->channel);
}

static void on_piece(void *context, mu_status status, const mu_pb_read_expert_reply *reply) {
    piece *self = context;
    self->call = NULL;
    self->status = status;
    if (reply && reply->data.len == self->size)
        memcpy(self->to, reply->data.data, self->size);
    else if (reply)
        self->status =
            MU_ERROR(MU_DATA_LOSS, "it sent %zu bytes for %zu", reply->data.len, self->size);
}

/* What is left to read. */
typedef struct stretch {
    mu_pb_read_expert_request from;
    size_t piece_bytes, size;
    char *to;
} stretch;

static void advance(stretch *rest, size_t size) {
    rest->from.offset += size;
    rest->size -= size;
    rest->to += size;
}

static mu_status ask(const source *peer, stretch *unasked, piece *out) {
    *out = (piece){.to = unasked->to, .size = MU_MIN(unasked->piece_bytes, unasked->size)};
    unasked->from.size = (uint32_t)out->size;
    MU_TRY((*peer->named->worker_id ? mu_rpc_worker_read_expert_start
                                    : mu_rpc_coordinator_read_expert_start)(
        peer->channel, &unasked->from, mu_now() + READ_TIMEOUT, on_piece, out, &out->call));
    advance(unasked, out->size);
    return MU_OK;
}

static void abandon_window(piece (*window)[WINDOW]) {
    for (size_t i = 0; i < WINDOW; i++)
        if ((*window)[i].call)
            mu_call_abandon((*window)[i].call);
}

/* Moves `rest` past what has arrived. */
static mu_status read_from(const mu_fetcher *self, source *peer, stretch *rest) {
    MU_TRY(connect_to(self, peer));
    MU_SCOPED(abandon_window) piece window[WINDOW] = {0};
    stretch unasked = *rest;
    for (size_t asked = 0, taken = 0; rest->size > 0; taken++) {
        for (; asked < taken + WINDOW && unasked.size > 0; asked++)
            MU_TRY(ask(peer, &unasked, &window[asked % WINDOW]));
        const piece *next = &window[taken % WINDOW];
        while (next->call) {
            MU_TRY(mu_load_check_wanted(self->order));
            mu_engine_step(self->engine, mu_now() + LOOK_INTERVAL);
        }
        MU_TRY(next->status);
        peer->misses = 0;
        advance(rest, next->size);
    }
    return MU_OK;
}

/* A source that cannot be reached is not asked again. */
static void try_source(const mu_fetcher *self, source *peer, stretch *rest) {
    while (peer->misses < TRIES) {
        peer->failure = read_from(self, peer, rest);
        if (mu_exit_status(peer->failure.code) != MU_EXIT_UNREACHABLE)
            return;
        peer->misses += peer->failure.code == MU_UNAVAILABLE ? 1 : TRIES;
        mu_channel_drop(&peer->channel);
    }
}

static mu_status report_failures(const mu_fetcher *self) {
    mu_status status = MU_ERROR(MU_NOT_FOUND, "nobody could send it");
    for (const source *peer = self->sources; peer < self->sources + self->count; peer++)
        mu_text_append(status.message, sizeof status.message, "; %s: %s",
                       *peer->named->worker_id ? peer->named->worker_id : "the coordinator",
                       peer->failure.message);
    return status;
}

mu_status mu_fetcher_read(mu_fetcher *fetcher, mu_pb_read_expert_request from, size_t row_bytes,
                          size_t size, void *out) {
    stretch rest = {from, MU_LOAN_BYTES / row_bytes * row_bytes, size, out};
    for (size_t i = 0; i < fetcher->count && rest.size > 0; i++) {
        size_t turn =
            i < fetcher->complete ? (i + from.layer + from.expert) % fetcher->complete : i;
        try_source(fetcher, &fetcher->sources[turn], &rest);
        MU_TRY(mu_load_check_wanted(fetcher->order));
    }
    return rest.size == 0 ? MU_OK : report_failures(fetcher);
}
