#include "client/collectives/feed.h"

#include <string.h>

#include "services.h"

/* Less is not worth a message: the next part acknowledges it. */
#define WORTH_ACKNOWLEDGING (64 * MU_KIB)

static mu_position position_of(const struct mu_unanswered *waiting) {
    return (mu_position){waiting->contribution->sequence, waiting->part};
}

static mu_collective_request request_for(mu_feed *feed) {
    mu_collective_request request = feed->sender->request;
    request.piece.acknowledged = feed->count > 0 ? position_of(feed->unanswered) : feed->passed;
    if (!feed->worker)
        request.ticket = NULL;
    feed->unacknowledged_bytes = 0;
    return request;
}

static mu_status transmit(mu_feed *feed, const struct mu_unanswered *waiting) {
    mu_collective_request request = request_for(feed);
    MU_TRY(mu_contribution_cut(waiting->contribution, waiting->part, &request.piece));
    MU_SCOPED(mu_blob_drop) mu_blob *data = request.piece.data;
    return mu_call_send(feed->stream, &request);
}

/* The next stream gets a new channel, and so waits out no old channel's back-off. */
static void disconnect(mu_feed *feed) {
    mu_timer_cancel(&feed->retry);
    mu_channel_drop(&feed->channel);
    feed->stream = NULL;
}

static void on_stream_end(mu_feed *feed, mu_status status) {
    mu_sender *sender = feed->sender;
    bool at_once = !mu_failed(feed->trouble);
    feed->trouble = mu_failed(status) ? status
                                      : MU_ERROR(MU_UNAVAILABLE, "the server at %s has shut down",
                                                 mu_channel_address(feed->channel));
    disconnect(feed);
    if (feed->leaving)
        return;
    if (feed->trouble.code != MU_UNAVAILABLE)
        sender->failed(sender, status);
    else if (feed->count > 0)
        mu_timer_set(sender->engine, &feed->retry,
                     at_once ? 0 : mu_backoff_next(&feed->backoff, mu_now()));
}

static void on_stream(void *context, mu_status status, const mu_collective_reply *reply) {
    mu_feed *feed = context;
    if (!reply) {
        on_stream_end(feed, status);
        return;
    }
    feed->trouble.code = MU_SUCCESS;
    feed->backoff = (mu_backoff){0};
    for (size_t i = 0; i < feed->count; i++) {
        struct mu_unanswered *waiting = &feed->unanswered[i];
        if (mu_position_equal(position_of(waiting), reply->at)) {
            mu_contribution *contribution = waiting->contribution;
            memmove(waiting, waiting + 1, (--feed->count - i) * sizeof *waiting);
            feed->unacknowledged_bytes += mu_unread_size(reply->received);
            feed->sender->replied(feed->sender, contribution, reply);
            return;
        }
    }
}

static mu_status connect_and_send(mu_feed *feed) {
    const mu_connection *connection = feed->sender->connection;
    const mu_pb_reducer *worker = feed->worker;
    MU_TRY(mu_channel_open_beside(connection->channel, feed->sender->engine,
                                  &connection->credentials, worker ? worker->worker_id : NULL,
                                  worker ? worker->address : NULL, &feed->channel));
    MU_TRY((worker ? mu_rpc_worker_collective_stream_start
                   : mu_rpc_coordinator_collective_stream_start)(feed->channel, MU_NEVER, on_stream,
                                                                 feed, &feed->stream));
    for (size_t i = 0; i < feed->count; i++)
        MU_TRY(transmit(feed, &feed->unanswered[i]));
    return MU_OK;
}

static void reconnect(mu_timer *timer) {
    mu_feed *feed = MU_OWNER(timer, mu_feed, retry);
    mu_status status = connect_and_send(feed);
    if (mu_failed(status))
        feed->sender->failed(feed->sender, status);
}

void mu_feed_init(mu_feed *feed, mu_sender *sender, const mu_pb_reducer *worker) {
    *feed = (mu_feed){.sender = sender, .worker = worker, .retry.fire = reconnect};
}

void mu_feed_close(mu_feed *feed) {
    disconnect(feed);
}

mu_status mu_feed_send(mu_feed *feed, mu_contribution *contribution, uint64_t part) {
    struct mu_unanswered *added = &feed->unanswered[feed->count++];
    *added = (struct mu_unanswered){contribution, part};
    feed->passed = (mu_position){contribution->sequence, part + 1};
    if (feed->stream)
        return transmit(feed, added);
    return mu_timer_is_set(&feed->retry) ? MU_OK : connect_and_send(feed);
}

mu_status mu_feed_acknowledge(mu_feed *feed) {
    if (!feed->stream || feed->count > 0 || feed->unacknowledged_bytes < WORTH_ACKNOWLEDGING)
        return MU_OK;
    mu_collective_request request = request_for(feed);
    return mu_call_send(feed->stream, &request);
}

void mu_feed_leave(mu_feed *feed, const char *reason) {
    if (feed->leaving)
        return;
    mu_collective_request request = request_for(feed);
    request.piece.leaving = true;
    request.piece.reason = reason;
    feed->leaving = true;
    feed->count = 0;
    mu_timer_cancel(&feed->retry);
    if (feed->stream && !mu_failed(mu_call_send(feed->stream, &request)))
        mu_call_finish_sending(feed->stream);
}

mu_status mu_feed_explain_silence(const mu_feed *feed, mu_time waited) {
    if (mu_failed(feed->trouble))
        return mu_within(feed->trouble, "gave up after %.0f s", mu_seconds(waited));
    return MU_ERROR(MU_DEADLINE_EXCEEDED, "%s%s at %s did not answer within %.0f s",
                    feed->worker ? "worker " : "the coordinator",
                    feed->worker ? feed->worker->worker_id : "", mu_channel_address(feed->channel),
                    mu_seconds(waited));
}
