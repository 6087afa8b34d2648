/* A push: its parts go in order, a window of them at a time, and all again from a new seat. */
#include "client/training/trainer_private.h"

typedef struct push {
    mu_exchange exchange;
    mu_trainer *trainer;
    mu_raw_push raw;
    const mu_parts *compressed; /* the first parts; the rest are packed as they are sent */
    const mu_pb_push_header *header;
    size_t window;

    uint64_t seat;
    size_t sent, answered;
} push;

static mu_status make_part(const push *self, size_t part, mu_blob **out) {
    if (part < self->compressed->count) {
        *out = mu_blob_share(self->compressed->blobs[part]);
        return MU_OK;
    }
    MU_TRY(mu_blob_create(mu_layout_part_bytes(self->raw.layout, part), out));
    mu_raw_push_pack(&self->raw, part, (*out)->data);
    return MU_OK;
}

static mu_status send_parts(push *self) {
    size_t parts = mu_layout_parts(self->raw.layout);
    for (; self->sent < MU_MIN(parts, self->answered + self->window); self->sent++) {
        MU_SCOPED(mu_blob_drop) mu_blob *data = NULL;
        MU_TRY(make_part(self, self->sent, &data));
        mu_push_request request = {self->seat, self->trainer->last_push_id, self->sent,
                                   self->sent == 0 ? self->header : NULL, data};
        MU_TRY(mu_rpc_coordinator_push_stream_send(self->exchange.call, &request));
        self->trainer->counters.bytes_sent += data->size;
    }
    return MU_OK;
}

static void on_reply(void *context, mu_status status, const mu_pb_push_reply *reply) {
    push *self = context;
    if (!reply) {
        mu_exchange_ended(&self->exchange,
                          mu_failed(status)
                              ? status
                              : MU_ERROR(MU_UNAVAILABLE, "the coordinator left a push unanswered"));
        return;
    }
    self->answered++;
    if (reply->counted || mu_failed(status = send_parts(self)))
        mu_exchange_finish(&self->exchange, status);
    else
        mu_exchange_continue(&self->exchange);
}

static mu_status begin(mu_exchange *exchange, const mu_tether *tether) {
    push *self = MU_OWNER(exchange, push, exchange);
    self->seat = tether->terms->seat;
    self->sent = self->answered = 0;
    MU_TRY(mu_rpc_coordinator_push_stream_start(tether->channel, MU_NEVER, on_reply, self,
                                                &exchange->call));
    return send_parts(self);
}

static mu_status deliver(mu_trainer *trainer, const mu_pb_push_header *header, mu_raw_push raw,
                         const mu_parts *compressed, uint32_t window) {
    push self = {{.lack = "took no push", .begin = begin},
                 .trainer = trainer,
                 .raw = raw,
                 .compressed = compressed,
                 .header = header,
                 .window = MU_MAX(window, 1)};
    trainer->last_push_id++;
    return mu_liaison_perform(trainer->liaison, &self.exchange);
}

mu_status mu_trainer_give_weights(mu_trainer *trainer, uint32_t window) {
    mu_status status = deliver(trainer, &MU_PB(push_header, .initial = true),
                               mu_replica_weights(&trainer->replica), &(mu_parts){0}, window);
    return status.code == MU_ABORTED ? MU_OK : status;
}

static mu_status check_kind(const mu_trainer *trainer, const void *const *gradients) {
    if (trainer->replica.base && gradients)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the run is on deltas: change the tensors, and push no gradients");
    if (!trainer->replica.base && !gradients)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the run is on gradients, and the push has none");
    return MU_OK;
}

static mu_pb_push_header make_header(mu_trainer *trainer, mu_findings *findings) {
    mu_tether *tether = mu_liaison_tether(trainer->liaison);
    tether->local_step += trainer->local_steps;
    return MU_PB(push_header, .lineage = trainer->assignment->lineage,
                 .base_step = trainer->assignment->step, .samples = findings->samples,
                 .loss = findings->loss, .delta = trainer->replica.base != NULL,
                 .seconds = mu_seconds(mu_now() - trainer->working_since),
                 .local_step = tether->local_step, .n_metrics = findings->metric_count,
                 .metrics = findings->metrics);
}

static mu_status compress_and_deliver(mu_trainer *trainer, mu_pb_push_header header,
                                      mu_raw_push raw) {
    MU_SCOPED(mu_parts_clear) mu_parts compressed = {0};
    MU_TRY(mu_compressor_encode(&trainer->compressor, &raw, &compressed));
    if (compressed.count > 0)
        header.compression = (mu_pb_compression)trainer->compressor.compression;
    MU_TRY(deliver(trainer, &header, raw, &compressed, trainer->assignment->window));
    trainer->counters.pushes++;
    return mu_compressor_commit(&trainer->compressor, &raw, &compressed);
}

mu_status mu_trainer_push(mu_trainer *trainer, const void *const *gradients,
                          const mu_trainer_report *report, bool *counted) {
    mu_findings findings;
    if (counted)
        *counted = false;
    MU_TRY(mu_findings_read(trainer, report, &findings));
    MU_TRY(check_kind(trainer, gradients));
    mu_status status = compress_and_deliver(trainer, make_header(trainer, &findings),
                                            mu_replica_push(&trainer->replica, gradients));
    if (counted)
        *counted = !mu_failed(status);
    if (status.code != MU_ABORTED)
        return status;
    trainer->counters.late_pushes++;
    trainer->counters.last_lateness = status;
    return MU_OK;
}
