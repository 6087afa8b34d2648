/* A rank's stream of parts to one server, the coordinator or a worker. When the connection is lost
 * it makes another, and resends what has no reply. */
#ifndef MU_CLIENT_COLLECTIVES_FEED_H
#define MU_CLIENT_COLLECTIVES_FEED_H

#include "base/backoff.h"
#include "client/collectives/contribution.h"
#include "client/connection.h"
#include "rpc/call.h"

enum {
    MU_WIDEST_WINDOW = 32
};

/* What a rank's feeds share. */
typedef struct mu_sender {
    mu_engine *engine;
    const mu_connection *connection; /* whose credentials and route they use */
    mu_collective_request request;   /* the job, the ticket, the rank, the client and the session */
    size_t window;

    /* Each part's reply comes once. Neither callback may close a feed. */
    void (*replied)(struct mu_sender *sender, mu_contribution *contribution,
                    const mu_collective_reply *reply);
    void (*failed)(struct mu_sender *sender, mu_status failure);
} mu_sender;

typedef struct mu_feed {
    mu_sender *sender;
    const mu_pb_reducer *worker; /* NULL for the coordinator */
    mu_channel *channel;
    mu_call *stream;
    mu_timer retry;
    mu_backoff backoff;
    mu_status trouble; /* why the last stream ended, until another brings a reply */

    struct mu_unanswered {
        mu_contribution *contribution;
        uint64_t part;
    } unanswered[MU_WIDEST_WINDOW]; /* in order */
    size_t count;
    mu_position passed; /* just after the last that was sent */
    size_t unacknowledged_bytes;
    bool leaving;
} mu_feed;

/* Borrows both. It connects when it first has something to send. */
void mu_feed_init(mu_feed *feed, mu_sender *sender, const mu_pb_reducer *worker);
void mu_feed_close(mu_feed *feed);

static inline bool mu_feed_has_room(const mu_feed *feed) {
    return feed->count < feed->sender->window;
}

/* It must have room. `contribution` must live until the part's reply, or until the feed leaves. */
MU_MUST_USE mu_status mu_feed_send(mu_feed *feed, mu_contribution *contribution, uint64_t part);

/* For a feed that may now lie idle: lets the server free the results that it keeps. */
MU_MUST_USE mu_status mu_feed_acknowledge(mu_feed *feed);

/* Forgets its parts, and tells the server that the rank has left. `reason` may be NULL. The server
 * has heard once `stream` is NULL. */
void mu_feed_leave(mu_feed *feed, const char *reason);

/* Why it has had no reply for `waited`. */
mu_status mu_feed_explain_silence(const mu_feed *feed, mu_time waited);

#endif
