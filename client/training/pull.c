/* A pull: each part goes into the trainer's tensors as it comes. */
#include "base/sized.h"
#include "client/cluster.h"
#include "client/training/layout_message.h"
#include "client/training/trainer_private.h"
#include "tensor/gradient.h"

typedef struct pull {
    mu_exchange exchange;
    mu_trainer *trainer;
    const mu_pb_run_settings *settings; /* the seat's, for as long as the call lasts */
    mu_pb_assignment *assignment;
    size_t received;
} pull;

static mu_status choose_compression(mu_trainer *trainer, const mu_pb_run_settings *settings) {
    const mu_trainer_options *options = &trainer->options;
    mu_compressor_clear(&trainer->compressor);
    trainer->compressor = (mu_compressor){
        .compression =
            options->has_compression ? options->compression : (mu_compression)settings->compression,
        .topk_ratio = options->topk_ratio > 0 ? options->topk_ratio : settings->topk_ratio,
        .feedback = !options->no_error_feedback,
    };
    if (!mu_compression_name(trainer->compressor.compression))
        return MU_ERROR(MU_UNIMPLEMENTED, "the run's compression is newer than this libmuster");
    return MU_OK;
}

/* What was left out of pushes to another lineage is owed to nobody. */
static mu_status enter_lineage(mu_trainer *trainer, const mu_pb_run_settings *settings,
                               const mu_pb_assignment *assignment) {
    MU_SCOPED(mu_layout_clear) mu_layout model = {0};
    trainer->lineage = 0;
    MU_TRY(mu_layout_from_messages(assignment->tensors, assignment->n_tensors, &model));
    MU_TRY(mu_replica_follow(&trainer->replica, &model, settings->deltas));
    MU_TRY(choose_compression(trainer, settings));
    trainer->local_steps = settings->deltas ? settings->local_steps : 1;
    trainer->lineage = assignment->lineage;
    return MU_OK;
}

static mu_status damaged(void) {
    return MU_ERROR(MU_DATA_LOSS, "the weights from the coordinator do not fit the run's model");
}

static mu_status take_assignment(pull *self, const mu_pb_assignment *assignment) {
    if (!assignment)
        return damaged();
    if (!self->trainer->lineage || assignment->lineage != self->trainer->lineage)
        MU_TRY(enter_lineage(self->trainer, self->settings, assignment));
    return MU_PB_CLONE(self->assignment, assignment);
}

static mu_status take_part(pull *self, const mu_pull_reply *reply) {
    mu_replica *replica = &self->trainer->replica;
    size_t size = mu_blob_size(reply->data);
    if (!self->assignment)
        MU_TRY(take_assignment(self, reply->assignment));
    if (self->assignment->send_weights)
        return MU_OK;
    if (reply->part != self->received || self->received == mu_layout_parts(&replica->layout) ||
        size != mu_layout_part_bytes(&replica->layout, self->received))
        return damaged();
    mu_replica_fill(replica, self->received++, mu_blob_data(reply->data));
    self->trainer->counters.bytes_received += size;
    return MU_OK;
}

static bool is_whole(const pull *self) {
    return self->assignment && (self->assignment->send_weights ||
                                self->received == mu_layout_parts(&self->trainer->replica.layout));
}

static void on_reply(void *context, mu_status status, const mu_pull_reply *reply) {
    pull *self = context;
    if (!reply)
        mu_exchange_ended(&self->exchange,
                          mu_failed(status) || is_whole(self) ? status : damaged());
    else if (mu_failed(status = take_part(self, reply)))
        mu_exchange_finish(&self->exchange, status);
    else
        mu_exchange_continue(&self->exchange);
}

static mu_status begin(mu_exchange *exchange, const mu_tether *tether) {
    pull *self = MU_OWNER(exchange, pull, exchange);
    mu_pb_drop(&self->assignment);
    self->received = 0;
    self->settings = tether->terms->settings;
    return mu_rpc_coordinator_pull_start(
        tether->channel,
        &MU_PB(pull_request, .seat = tether->terms->seat, .lineage = self->trainer->lineage),
        MU_NEVER, on_reply, self, &exchange->call);
}

static mu_status pull_once(mu_trainer *trainer) {
    pull self = {{.lack = "gave no work", .begin = begin}, .trainer = trainer};
    mu_status status = mu_liaison_perform(trainer->liaison, &self.exchange);
    MU_SCOPED(mu_pb_drop) mu_pb_assignment *assignment = self.assignment;
    MU_TRY(status);
    if (assignment->send_weights)
        return mu_trainer_give_weights(trainer, assignment->window);
    trainer->assignment = MU_TAKE(assignment);
    return MU_OK;
}

static mu_assignment describe(mu_trainer *trainer) {
    const mu_pb_assignment *given = trainer->assignment;
    trainer->config = (mu_round_config){given->config, given->n_config};
    trainer->evaluation_config =
        (mu_round_config){given->evaluation_config, given->n_evaluation_config};
    return (mu_assignment){
        .step = given->step,
        .finished = given->finished,
        .evaluate = given->evaluate,
        .shard = given->shard,
        .shards = given->shards,
        .turn = given->turn,
        .batch_size = given->batch_size,
        .accumulation = given->accumulation,
        .deltas = trainer->replica.base != NULL,
        .local_steps = trainer->local_steps,
        .learning_rate = given->learning_rate,
        .config = &trainer->config,
        .evaluation_config = &trainer->evaluation_config,
    };
}

mu_status mu_trainer_pull(mu_trainer *trainer, mu_assignment *out) {
    mu_assignment assignment = {0};
    MU_TRY(mu_write_sized(out, &assignment, sizeof assignment));
    trainer->config = trainer->evaluation_config = (mu_round_config){0};
    mu_pb_drop(&trainer->assignment);
    while (!trainer->assignment)
        MU_TRY(pull_once(trainer));
    trainer->working_since = mu_now();
    assignment = describe(trainer);
    return mu_write_sized(out, &assignment, sizeof assignment);
}
