/* Joining a run, pausing in it and leaving it. */
#include <inttypes.h>

#include "base/machine.h"
#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/handles.h"
#include "client/training/layout_message.h"
#include "client/training/trainer_private.h"
#include "tensor/gradient.h"
#include "trust/key.h"

#define DEFAULT_TIMEOUT (3600 * MU_SECOND)
#define DEFAULT_PATIENCE (600 * MU_SECOND)

static mu_status check_options(const mu_trainer_options *options) {
    if (options->has_compression && !mu_compression_name(options->compression))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a compression", options->compression);
    if (!(options->topk_ratio >= 0 && options->topk_ratio <= 1))
        return MU_ERROR(MU_INVALID_ARGUMENT, "topk_ratio is %g, and must be from 0 to 1",
                        options->topk_ratio);
    if (!(options->timeout >= 0 && options->patience >= 0))
        return MU_ERROR(MU_INVALID_ARGUMENT, "timeout and patience must be 0 or more");
    return MU_OK;
}

static mu_time span_or(double seconds, mu_time fallback) {
    mu_time span = mu_span_of(seconds);
    return span > 0 ? span : fallback;
}

static mu_pb_trainer_profile describe_machine(const mu_trainer_options *options) {
    return MU_PB(trainer_profile, .cores = mu_machine_cores(), .memory_bytes = mu_machine_memory(),
                 .accelerators = options->accelerators,
                 .accelerator_memory_bytes = options->accelerator_memory_bytes,
                 .max_batch_size = options->max_batch_size);
}

static mu_status start_liaison(mu_trainer *self, const mu_connection *connection, const char *run,
                               const char *name) {
    const mu_trainer_options *options = &self->options;
    MU_SCOPED(mu_messages_clear) mu_messages tensors = {0};
    uint64_t client = 0;
    MU_TRY(mu_layout_to_messages(&self->replica.own, &tensors));
    MU_TRY(mu_random_number(&client));
    char default_name[MU_NAME_SIZE] = "";
    mu_text_append(default_name, sizeof default_name, "%.64s-%06" PRIx64, mu_machine_name().text,
                   client >> 40);
    mu_pb_trainer_profile profile = describe_machine(options);
    mu_pb_join_run_request wish =
        MU_PB(join_run_request, .run = (char *)run,
              .name = mu_text_is_set(name) ? (char *)name : default_name, .client = client | 1,
              .profile = &profile, .n_tensors = tensors.count, .tensors = tensors.items);
    if (options->has_shard) {
        wish.wish_case = MU_PB_JOIN_RUN_REQUEST_HAS_SHARD;
        wish.shard = options->shard;
    }
    return mu_liaison_create(connection, &wish, span_or(options->timeout, DEFAULT_TIMEOUT),
                             span_or(options->patience, DEFAULT_PATIENCE), &self->liaison);
}

static void on_heartbeat(void *exchange, mu_status status,
                         const mu_pb_trainer_heartbeat_reply *reply) {
    (void)reply;
    mu_exchange_ended(exchange, status);
}

static mu_status send_heartbeat(mu_exchange *exchange, const mu_tether *tether) {
    mu_pb_trainer_heartbeat_request request = mu_tether_heartbeat(tether);
    return mu_rpc_coordinator_trainer_heartbeat_start(tether->channel, &request, MU_NEVER,
                                                      on_heartbeat, exchange, &exchange->call);
}

/* Returns once the coordinator has heard, and so once the trainer has a seat. */
static mu_status announce(mu_trainer *self, bool paused) {
    mu_liaison_tether(self->liaison)->paused = paused;
    return mu_liaison_perform(self->liaison,
                              &(mu_exchange){.lack = "did not answer", .begin = send_heartbeat});
}

mu_status mu_trainer_open(mu_cluster *cluster, const char *run, const mu_trainer_options *options,
                          const mu_tensor *tensors, size_t count, mu_trainer **out) {
    MU_SCOPED(mu_trainer_drop) mu_trainer *self = NULL;
    MU_TRY(MU_NEW(self));
    MU_TRY(mu_read_sized(options, &self->options, sizeof self->options));
    MU_TRY(check_options(&self->options));
    MU_TRY(mu_replica_init(tensors, count, &self->replica));
    MU_TRY(start_liaison(self, &cluster->connection, run, MU_TAKE(self->options.name)));
    MU_TRY(announce(self, false));
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_trainer_close(mu_trainer *trainer) {
    if (!trainer)
        return;
    mu_liaison_drop(&trainer->liaison);
    mu_pb_drop(&trainer->assignment);
    mu_compressor_clear(&trainer->compressor);
    mu_replica_clear(&trainer->replica);
    free(trainer);
}

mu_status mu_trainer_pause(mu_trainer *trainer) {
    return announce(trainer, true);
}

mu_status mu_trainer_resume(mu_trainer *trainer) {
    return announce(trainer, false);
}

mu_status mu_trainer_get_counters(mu_trainer *trainer, mu_trainer_counters *out) {
    trainer->counters.rejoins = mu_liaison_tether(trainer->liaison)->joins - 1;
    return mu_write_sized(out, &trainer->counters, sizeof trainer->counters);
}
