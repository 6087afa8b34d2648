#include "client/training/tether.h"

#include "base/text.h"

/* A call may hear that its seat is gone before the stream says why, and that may be final. */
#define VERDICT_TIME MU_SECOND

static void disconnect(mu_tether *self) {
    mu_timer_cancel(&self->retry);
    mu_timer_cancel(&self->pulse);
    mu_timer_cancel(&self->watchdog);
    mu_channel_drop(&self->channel);
    mu_pb_drop(&self->terms);
    self->beating = false;
    self->run_paused = false;
}

static void lose_seat(mu_tether *self, mu_status reason) {
    mu_time now = mu_now();
    disconnect(self);
    self->trouble = reason;
    if (!self->lost_at)
        self->lost_at = now;
    mu_time limit = self->lost_at + self->patience;
    if (reason.code != MU_UNAVAILABLE) {
        self->failure = reason;
    } else if (now >= limit) {
        self->failure = mu_within(reason, "gave up after %g s", mu_seconds(self->patience));
    } else {
        mu_time next = mu_backoff_next(&self->backoff, now);
        mu_timer_set(self->engine, &self->retry, MU_MIN(next, limit));
    }
    self->changed(self);
}

void mu_tether_doubt(mu_tether *tether, mu_status trouble) {
    if (!mu_tether_is_seated(tether))
        return;
    tether->trouble = trouble;
    mu_timer_set(tether->engine, &tether->watchdog, mu_now() + VERDICT_TIME);
}

static mu_status silence(const mu_tether *self, mu_time span) {
    return MU_ERROR(MU_UNAVAILABLE, "the coordinator at %s did not answer within %g s",
                    mu_channel_address(self->channel), mu_seconds(span));
}

static mu_time longest_silence(const mu_tether *self) {
    return mu_span_of(self->terms->settings->heartbeat_timeout);
}

static mu_time longest_join(const mu_tether *self) {
    return MU_MIN(self->connection->timeout, self->patience);
}

static void on_watchdog(mu_timer *timer) {
    mu_tether *self = MU_OWNER(timer, mu_tether, watchdog);
    if (mu_tether_is_seated(self))
        mu_tether_doubt(self, silence(self, longest_silence(self)));
    else
        lose_seat(self, self->terms ? self->trouble : silence(self, longest_join(self)));
}

void mu_tether_note_reply(mu_tether *tether) {
    if (!mu_tether_is_seated(tether))
        return;
    tether->lost_at = 0;
    tether->backoff = (mu_backoff){0};
    mu_timer_set(tether->engine, &tether->watchdog, mu_now() + longest_silence(tether));
}

static void on_heartbeat(void *context, mu_status status,
                         const mu_pb_trainer_heartbeat_reply *reply) {
    mu_tether *self = context;
    self->beating = false;
    if (!reply) {
        mu_tether_doubt(self, status);
        return;
    }
    mu_tether_note_reply(self);
    MU_SET_TEXT(self->awaited, reply->awaited);
    self->run_paused = reply->state == MU_PB_RUN_STATE_PAUSED;
    if (self->run_paused)
        self->run_paused_at = mu_now();
}

mu_pb_trainer_heartbeat_request mu_tether_heartbeat(const mu_tether *tether) {
    return MU_PB(trainer_heartbeat_request, .seat = tether->terms->seat,
                 .local_step = tether->local_step, .paused = tether->paused);
}

static void beat(mu_timer *timer) {
    mu_tether *self = MU_OWNER(timer, mu_tether, pulse);
    mu_timer_set(self->engine, timer, mu_now() + self->terms->heartbeat_ms * MU_MILLISECOND);
    if (self->beating)
        return;
    mu_pb_trainer_heartbeat_request request = mu_tether_heartbeat(self);
    self->beating = !mu_failed(mu_rpc_coordinator_trainer_heartbeat_start(
        self->channel, &request, MU_NEVER, on_heartbeat, self, NULL));
}

static mu_status check_terms(const mu_pb_join_run_reply *terms) {
    const mu_pb_run_settings *settings = terms->settings;
    if (!settings || !terms->heartbeat_ms || !(settings->heartbeat_timeout > 0) ||
        !(settings->topk_ratio > 0 && settings->topk_ratio <= 1))
        return MU_ERROR(MU_DATA_LOSS, "the coordinator's terms for the run are incomplete");
    return MU_OK;
}

/* The run may not be the only one by then. */
static mu_status prepare_to_rejoin(mu_tether *self, const mu_pb_join_run_reply *terms) {
    mu_pb_join_run_request wish = *self->wish;
    wish.run = terms->settings->name;
    if (wish.wish_case != MU_PB_JOIN_RUN_REQUEST_HAS_SHARD) {
        wish.wish_case = MU_PB_JOIN_RUN_REQUEST_HAS_FORMER_SHARD;
        wish.former_shard = terms->shard;
    }
    mu_pb_join_run_request *next = NULL;
    MU_TRY(MU_PB_CLONE(next, &wish));
    mu_pb_drop(&self->wish);
    self->wish = next;
    return MU_OK;
}

static mu_status take_seat(mu_tether *self, const mu_pb_join_run_reply *terms) {
    MU_TRY(check_terms(terms));
    mu_pb_drop(&self->terms);
    MU_TRY(MU_PB_CLONE(self->terms, terms));
    MU_TRY(prepare_to_rejoin(self, terms));
    self->trouble = MU_OK;
    self->joins++;
    mu_timer_set(self->engine, &self->watchdog, mu_now() + longest_silence(self));
    beat(&self->pulse);
    self->changed(self);
    return MU_OK;
}

static void on_join(void *context, mu_status status, const mu_pb_join_run_reply *terms) {
    mu_tether *self = context;
    if (terms)
        status = take_seat(self, terms);
    else if (!mu_failed(status))
        status = MU_ERROR(MU_UNAVAILABLE, "the coordinator at %s has shut down",
                          mu_channel_address(self->channel));
    if (mu_failed(status))
        lose_seat(self, status);
}

/* Each try gets a new channel, and so waits out no old channel's back-off. */
static mu_status connect_and_join(mu_tether *self) {
    MU_TRY(mu_channel_open_beside(self->connection->channel, self->engine,
                                  &self->connection->credentials, NULL, NULL, &self->channel));
    mu_timer_set(self->engine, &self->watchdog, mu_now() + longest_join(self));
    return mu_rpc_coordinator_join_run_start(self->channel, self->wish, MU_NEVER, on_join, self,
                                             NULL);
}

static void join(mu_timer *timer) {
    mu_tether *self = MU_OWNER(timer, mu_tether, retry);
    mu_status status = connect_and_join(self);
    if (mu_failed(status))
        lose_seat(self, status);
}

void mu_tether_start(mu_tether *tether) {
    tether->retry.fire = join;
    tether->pulse.fire = beat;
    tether->watchdog.fire = on_watchdog;
    tether->lost_at = mu_now();
    mu_timer_set(tether->engine, &tether->retry, tether->lost_at);
}

void mu_tether_close(mu_tether *tether) {
    disconnect(tether);
    mu_pb_drop(&tether->wish);
}
