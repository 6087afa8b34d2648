/* What the files behind a trainer's public functions share. The liaison's thread uses a trainer
 * only while its caller waits for a pull or a push. */
#ifndef MU_CLIENT_TRAINING_TRAINER_PRIVATE_H
#define MU_CLIENT_TRAINING_TRAINER_PRIVATE_H

#include <muster/trainer.h>

#include "client/training/compressor.h"
#include "client/training/liaison.h"

struct mu_round_config {
    mu_pb_config_entry *const *entries;
    size_t count;
};

struct mu_trainer {
    mu_trainer_options options; /* without the name */
    mu_liaison *liaison;
    mu_replica replica;
    mu_compressor compressor;
    uint64_t lineage; /* whose model the replica follows, or 0 */

    mu_pb_assignment *assignment; /* NULL unless the last pull succeeded */
    uint32_t local_steps;
    mu_round_config config, evaluation_config;
    mu_time working_since;

    uint64_t last_push_id;
    mu_trainer_counters counters;
};

/* Pushes the tensors as the run's first weights. It is no failure if another's came first. */
MU_MUST_USE mu_status mu_trainer_give_weights(mu_trainer *trainer, uint32_t window);

/* A caller's report. It borrows their names, and points into itself. */
typedef struct mu_findings {
    uint64_t samples;
    double loss;
    size_t metric_count;
    mu_pb_metric *metrics[64];
    mu_pb_metric storage[64];
} mu_findings;

/* Fails too if there has been no pull to report on. */
MU_MUST_USE mu_status mu_findings_read(const mu_trainer *trainer, const mu_trainer_report *report,
                                       mu_findings *out);

#endif
